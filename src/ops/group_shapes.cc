// The shapes of the operations on a group, by the code that the calls themselves use.

#include "core/fail.h"
#include "ops/layer_shape.h"
#include "ops/shapes.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using Words = std::span<const int64_t>;

Dims collective_shape(Operation operation, const Dims& x, const ShapeOptions& given) {
  const int size = given.size;
  std::vector<int64_t> matrix(static_cast<size_t>(size) * size);
  const auto exchange = [&](Words sent) {
    if (given.recv_counts.empty()) {
      fail("all_to_all: its shape needs recv_counts, or the whole matrix");
    }
    check_counts("all_to_all", "recv_counts", given.recv_counts, size);
    for (int rank = 0; rank < size; ++rank) {
      matrix[rank * size + given.rank] = given.recv_counts[rank];
    }
    std::copy(sent.begin(), sent.end(), matrix.begin() + given.rank * size);
    return Words(matrix);
  };
  CallForm form;
  divide_into_parts(
      operation, {given.rank, size, given.rank}, x,
      {.counts = given.counts, .send_counts = given.send_counts, .recv_counts = given.recv_counts},
      form, exchange);
  return form.out_shape;
}

Dims layer_shape(Operation operation, const Dims& x, const Dims& w, const ShapeOptions& given) {
  const std::string_view name = name_of(operation);
  const bool has_experts = is_expert_layer(operation);
  const bool gathers = operation == Operation::all_gather_linear ||
                       operation == Operation::all_gather_linear_reduce_scatter;
  const Dims local = linear_shape(name, x, w, given.activation, has_experts);
  const LayerOptions options{.grid = given.grid,
                             .gather_inner = given.gather_inner,
                             .counts = gathers ? Words() : given.counts,
                             .tp_size = given.tp_size};
  check_layer_options(operation, given.size, options);
  LayerSizes own{1, x.back(), w[w.size() - 2], has_experts ? w[0] : 1};
  for (int axis = 0; axis < x.size() - 1; ++axis) own.rows *= x[axis];

  // The other ranks are like this one, but for their rows, which come first.
  std::vector<int64_t> all;
  const auto exchange = [&](Words words) {
    if (!given.counts.empty()) {
      check_counts(name, "counts", given.counts, given.size);
      if (given.counts[given.rank] != own.rows) {
        fail("{}: x has {} rows but counts[{}] is {}", name, own.rows, given.rank,
             given.counts[given.rank]);
      }
    }
    for (int rank = 0; rank < given.size; ++rank) {
      all.push_back(given.counts.empty() ? own.rows : given.counts[rank]);
      all.insert(all.end(), words.begin() + 1, words.end());
    }
    return Words(all);
  };
  Extents extents;
  Routing routing;
  Header header;
  const LayerShape shape = divide_layer(operation, {given.rank, given.size}, own, options, extents,
                                        routing, header, exchange);
  return operation == Operation::linear_all_reduce ? local : Dims{shape.result_rows, local.back()};
}

}  // namespace

Dims shape_on_group(std::string_view name, std::span<const Dims> shapes,
                    const ShapeOptions& options) {
  if (options.rank < 0 || options.rank >= options.size || options.size > kMaxRanksOfHost) {
    fail("infer_shape: rank {} of {} is not one of 1 to {} ranks", options.rank, options.size,
         kMaxRanksOfHost);
  }
  const Operation operation = parse_operation(name);
  return is_fused(operation) ? layer_shape(operation, shapes[0], shapes[1], options)
                             : collective_shape(operation, shapes[0], options);
}

}  // namespace plait
