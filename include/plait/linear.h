#pragma once

#include <optional>
#include <span>

#include "plait/activation.h"
#include "plait/tensor.h"
#include "plait/weights.h"

// Each operation returns a new array, or `out`. It checks its arguments before it writes anything.

namespace plait {

struct LinearOptions {
  // [N]. With int8 x and no groups it may be int32, and then joins the integer sum.
  std::optional<TensorView> bias;
  Activation activation = Activation::none;
  // Of the result's shape. It may be `out` itself.
  std::optional<TensorView> residual;
  // For int8 x: one value, or one for each row.
  std::optional<TensorView> x_scale;
  // The default is x's, or float32 for int8 x. `out` must have it.
  std::optional<DType> out_dtype;
  std::optional<TensorView> out;
};

// activation(x w^T + bias) + residual for x [..., K] and w [N, K], in fp32 and rounded once. With a
// packed weight, a row's bits do not depend on the other rows.
Tensor linear(const TensorView& x, const WeightView& w, const LinearOptions& options = {});

// Which rows meet which expert, by one of these. The first counts[0] rows meet expert 0, and so on;
// ends are the running totals of the counts.
struct ExpertRows {
  std::optional<std::span<const int64_t>> counts;
  std::optional<std::span<const int64_t>> ends;
  // The same as int32 or int64 vectors on x's GPU, where they stay.
  const TensorView* gpu_counts = nullptr;
  const TensorView* gpu_ends = nullptr;
};

// linear with experts [L, N, K], as one job. A bias is [L, N].
Tensor grouped_linear(const TensorView& x, const WeightView& experts, const ExpertRows& rows,
                      const LinearOptions& options = {});

}  // namespace plait
