#pragma once

#include <string_view>

#include "kernels/product.h"
#include "ops/array_forms.h"
#include "plait/linear.h"

namespace plait {

// Throws unless int32 holds every sum of `depth` products of int8 values and such weights.
void check_integer_depth(std::string_view operation, WeightKind kind, int64_t depth);

// The arguments of linear, or of a layer built on it, checked and put in the kernels' forms:
//
//   LinearArguments call("linear", x, w, options);
//   kernels::RowBlock block = call.input();
//   block.destination = call.prepare_output(call.shape_like_x());
//   kernels::multiply(call.product({&block, 1}));
//   return call.finish();
//
// It refers to its arguments, which must outlive it. Only finish() and the kernels write to `out`.
class LinearArguments {
 public:
  // With experts, w is [L, N, K] and a bias is [L, N].
  LinearArguments(std::string_view operation, const TensorView& x, const WeightView& w,
                  const LinearOptions& options, bool has_experts = false);
  LinearArguments(const LinearArguments&) = delete;

  const kernels::Weights& weights() const { return *weights_; }
  // Bias, activation and dtypes. With experts, its bias is the first one's.
  const kernels::Epilogue& epilogue() const { return epilogue_; }
  // All of x's rows with their scales, and no destination yet.
  const kernels::RowBlock& input() const { return input_; }
  // Over all columns, with the epilogue. For partial sums, reset the epilogue.
  kernels::Product product(std::span<const kernels::RowBlock> blocks) const;

  // x's leading dimensions, then the result's columns.
  const Dims& shape_like_x() const { return shape_like_x_; }
  // Checks `out` and the residual against the result's shape, whose last extent must be
  // weights().result_columns(), and makes the result. Returns the place of its first row.
  kernels::Destination prepare_output(const Dims& shape);
  // The result. An `out` whose rows are not contiguous gets its values here.
  Tensor finish() { return output_->finish(); }

 private:
  void take_weights();
  void take_x();
  void take_bias();

  std::string_view operation_;
  const TensorView& x_;
  const WeightView& w_;
  const LinearOptions& options_;

  kernels::Weights plain_;
  const kernels::Weights* weights_ = &plain_;
  kernels::Epilogue epilogue_;
  kernels::RowBlock input_;
  const int32_t* integer_bias_ = nullptr;
  Dims shape_like_x_;
  std::optional<Output> output_;
  Scratch x_copy_, scales_copy_, bias_copy_, residual_copy_;
};

// linear, with this tiling unless it is null.
Tensor linear_with_tiling(const TensorView& x, const WeightView& w, const LinearOptions& options,
                          const kernels::Tiling* tiling);

}  // namespace plait
