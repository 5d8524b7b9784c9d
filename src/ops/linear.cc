#include "plait/linear.h"

#include "core/fail.h"
#include "ops/linear_arguments.h"

namespace plait {
namespace {

// Calls body(expert, its rows) for each expert, and throws unless they make up all the rows.
template <typename Body>
void for_each_expert(const ExpertRows& given, int64_t experts, int64_t rows, const Body& body) {
  if (given.counts.has_value() == given.ends.has_value()) {
    fail("grouped_linear: give either counts or ends, not {}", given.counts ? "both" : "neither");
  }
  const char* name = given.counts ? "counts" : "ends";
  const std::span<const int64_t> values = given.counts ? *given.counts : *given.ends;
  if (std::ssize(values) != experts) {
    fail("grouped_linear: {} has {} values but there are {} experts", name, values.size(), experts);
  }
  int64_t begin = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const int64_t value = values[expert];
    const int64_t least = given.counts ? 0 : begin;
    if (value < least)
      fail("grouped_linear: {}[{}] is {}, which is less than {}", name, expert, value, least);
    if (value - least > rows - begin) {
      fail("grouped_linear: {}[{}] is {}, which goes past x's {} rows", name, expert, value, rows);
    }
    body(expert, Range{begin, begin + value - least});
    begin += value - least;
  }
  if (begin != rows) fail("grouped_linear: {} cover {} rows but x has {}", name, begin, rows);
}

}  // namespace

Tensor linear_with_tiling(const TensorView& x, const WeightView& w, const LinearOptions& options,
                          const kernels::Tiling* tiling) {
  LinearArguments call("linear", x, w, options);
  kernels::RowBlock block = call.input();
  block.destination = call.prepare_output(call.shape_like_x());
  kernels::Product product = call.product({&block, 1});
  product.tiling = tiling;
  kernels::multiply(product);
  return call.finish();
}

Tensor linear(const TensorView& x, const WeightView& w, const LinearOptions& options) {
  return linear_with_tiling(x, w, options, nullptr);
}

Tensor grouped_linear(const TensorView& x, const WeightView& experts, const ExpertRows& rows,
                      const LinearOptions& options) {
  LinearArguments call("grouped_linear", x, experts, options, true);
  kernels::RowBlock all = call.input();
  all.destination = call.prepare_output(call.shape_like_x());
  Scratch scratch;
  kernels::RowBlock* blocks = nullptr;
  size_t count = 0;
  for_each_expert(rows, call.weights().experts, all.rows, [&](int64_t expert, Range range) {
    if (blocks == nullptr) {
      blocks = reinterpret_cast<kernels::RowBlock*>(
          scratch.reserve(call.weights().experts * sizeof(all)));
    }
    all.expert = expert;
    std::construct_at(blocks + count++, kernels::rows_of(all, range, x.dtype, call.epilogue()));
  });
  kernels::multiply(call.product({blocks, count}));
  return call.finish();
}

}  // namespace plait
