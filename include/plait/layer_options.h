#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "plait/linear.h"

namespace plait {

// result / sqrt(mean(result^2) + eps) * weight over each row, from the rounded result.
struct RmsNorm {
  TensorView weight;  // [N]
  float eps = 1e-6F;
};

// A layer refuses an option that it has no use for.
struct LayerOptions {
  // As in LinearOptions. Where ranks sum, a float bias, the activation and the residual apply once,
  // after the sum, and each rank applies its own.
  std::optional<TensorView> bias;
  Activation activation = Activation::none;
  std::optional<TensorView> residual;
  std::optional<TensorView> x_scale;
  std::optional<DType> out_dtype;
  std::optional<TensorView> out;

  // Narrows partial sums in transit to bfloat16, float16, int8 or float8_e4m3.
  DType wire = DType::float32;
  // For linear_all_reduce and linear_reduce_scatter; it is the second result.
  std::optional<RmsNorm> norm;
  // For all_gather_linear: the gathered rows are the second result.
  bool keep_gathered = false;
  std::optional<TensorView> second_out;

  // For all_gather_linear_reduce_scatter: (A, R).
  std::array<int, 2> grid{};
  bool gather_inner = true;

  // For the expert layers: [P, all experts], the same on every rank.
  std::span<const int64_t> counts;
  int tp_size = 1;

  // Empty leaves the choice to the planner.
  std::string_view algorithm;
};

struct LayerResult : Tensor {
  std::optional<Tensor> second;
};

// One of several weights that share a gather.
struct Branch {
  WeightView w;
  LinearOptions options;  // x_scale is the layer's
};

}  // namespace plait
