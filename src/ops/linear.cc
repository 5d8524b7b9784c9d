#include "plait/linear.h"

#include "core/device.h"
#include "core/fail.h"
#include "kernels/cuda/product.h"
#include "ops/gpu_arrays.h"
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
    if (value < least) {
      fail("grouped_linear: {}[{}] is {}, which is less than {}", name, expert, value, least);
    }
    if (value - least > rows - begin) {
      fail("grouped_linear: {}[{}] is {}, which goes past x's {} rows", name, expert, value, rows);
    }
    body(expert, Range{begin, begin + value - least});
    begin += value - least;
  }
  if (begin != rows) fail("grouped_linear: {} cover {} rows but x has {}", name, begin, rows);
}

// The counts or ends that lie on a GPU, or null.
const TensorView* rows_on_gpu(const ExpertRows& rows, int device, int64_t experts) {
  const TensorView* given = rows.gpu_ends != nullptr ? rows.gpu_ends : rows.gpu_counts;
  if (given == nullptr) return nullptr;
  if (rows.counts || rows.ends || (rows.gpu_counts != nullptr && rows.gpu_ends != nullptr)) {
    fail("grouped_linear: give either counts or ends, not both");
  }
  const char* name = given == rows.gpu_ends ? "ends" : "counts";
  check_device("grouped_linear", name, given->device, device);
  if (!given->is_on_gpu() || (given->dtype != DType::int32 && given->dtype != DType::int64) ||
      given->shape != Dims{experts}) {
    fail("grouped_linear: {} on a GPU must be int32 or int64 [{}], not {} {} on {}", name, experts,
         name_of(given->dtype), to_string(given->shape), name_device(given->device));
  }
  return given;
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
  ExpertRows on_cpu = rows;
  std::vector<int64_t> values;
  if (const TensorView* given = rows_on_gpu(rows, x.device, call.weights().experts)) {
    if (cuda::multiply_experts(call.product({&all, 1}), *given, given == rows.gpu_ends)) {
      return call.finish();
    }
    (given == rows.gpu_ends ? on_cpu.ends : on_cpu.counts) = values = read_integers(*given);
  }
  Scratch scratch;
  kernels::RowBlock* blocks = nullptr;
  size_t count = 0;
  for_each_expert(on_cpu, call.weights().experts, all.rows, [&](int64_t expert, Range range) {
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
