#include "ops/linear_arguments.h"

#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/reorder.h"

namespace plait {

void check_integer_depth(std::string_view operation, WeightKind kind, int64_t depth) {
  const int64_t most = kind == WeightKind::int4 ? INT32_MAX / (128 * 8) : INT32_MAX / (128 * 128);
  if (depth > most) {
    fail("{}: a sum over K = {} could overflow int32; {} allows at most {}", operation, depth,
         name_of(kind), most);
  }
}

LinearArguments::LinearArguments(std::string_view operation, const TensorView& x,
                                 const WeightView& w, const LinearOptions& options,
                                 bool has_experts)
    : operation_(operation), x_(x), w_(w), options_(options) {
  take_weights(has_experts);
  take_x();
  take_bias();
  epilogue_.activation = options.activation;
  epilogue_.result_columns = weights_->result_columns();
  epilogue_.out_dtype =
      options.out_dtype.value_or(x.dtype == DType::int8 ? DType::float32 : x.dtype);
  check_float(operation, "out_dtype", epilogue_.out_dtype);
  if (options.residual) {
    check_float(operation, "residual", options.residual->dtype);
    epilogue_.residual_dtype = options.residual->dtype;
  }
}

void LinearArguments::take_weights(bool has_experts) {
  const bool gated = is_gated(options_.activation);
  const int axes =
      w_.packed != nullptr ? 2 + w_.packed->weights().has_expert_axis : w_.plain.shape.size();
  if (axes != (has_experts ? 3 : 2)) {
    fail("{}: {}, not {}", operation_,
         has_experts ? "experts must be [L, N, K]" : "w must be [N, K]",
         to_string(w_.packed != nullptr ? w_.packed->shape() : w_.plain.shape));
  }
  if (w_.packed != nullptr) {
    weights_ = &w_.packed->weights();
    if (weights_->gated != gated) {
      fail("{}: activation {} needs a weight packed with gated={}", operation_,
           name_of(options_.activation), gated ? "True" : "False");
    }
    return;
  }
  if (w_.plain.dtype == DType::int8 || w_.plain.dtype == DType::float8_e4m3) {
    fail("{}: w is {} and so needs its scale: use pack(w, scale=...)", operation_,
         name_of(w_.plain.dtype));
  }
  check_float(operation_, "w", w_.plain.dtype);
  plain_ = kernels::plain_weights(w_.plain, gated);
  if (gated && plain_.columns % 2 != 0) {
    fail("{}: {} needs an even number of rows in w, not {}", operation_,
         name_of(options_.activation), plain_.columns);
  }
}

void LinearArguments::take_x() {
  const kernels::WeightFormat& format = weights_->format;
  if (x_.shape.empty() || x_.shape.back() != weights_->depth) {
    fail("{}: x has shape {} but w has N = {} and K = {}; x's last axis must be K", operation_,
         to_string(x_.shape), weights_->columns, weights_->depth);
  }
  input_.rows = 1;
  for (int axis = 0; axis + 1 < x_.shape.size(); ++axis) input_.rows *= x_.shape[axis];

  if (x_.dtype == DType::int8) {
    if (!kernels::is_integer(format.kind)) {
      fail("{}: int8 x needs int8 or int4 weights, not {}", operation_, name_of(format.kind));
    }
    if (!options_.x_scale) fail("{}: int8 x needs x_scale", operation_);
    const TensorView& scale = *options_.x_scale;
    if (scale.size() != 1 && scale.size() != input_.rows) {
      fail("{}: x_scale has shape {}, but needs one value, or one for each of x's {} rows",
           operation_, to_string(scale.shape), input_.rows);
    }
    input_.row_scales = as_floats(operation_, "x_scale", scale, scales_copy_);
    input_.row_scale_stride = scale.size() == 1 ? 0 : 1;
  } else if (!is_kernel_float(x_.dtype)) {
    fail("{}: x must be float32, bfloat16, float16 or int8, not {}", operation_, name_of(x_.dtype));
  } else if (options_.x_scale) {
    fail("{}: x_scale is for int8 x, but x is {}", operation_, name_of(x_.dtype));
  }
  if (x_.dtype == DType::int8 || format.quantises_x) {
    check_integer_depth(operation_, format.kind,
                        format.group_size != 0 ? format.group_size : weights_->depth);
  }
  const Rows rows = as_rows(x_, x_copy_);
  input_.x = rows.data;
  input_.x_stride = rows.stride;
}

void LinearArguments::take_bias() {
  if (!options_.bias) return;
  const TensorView& bias = *options_.bias;
  const Dims shape = weights_->has_expert_axis ? Dims{weights_->experts, weights_->columns}
                                               : Dims{weights_->columns};
  if (bias.shape != shape) {
    fail("{}: bias has shape {} but w needs {}", operation_, to_string(bias.shape),
         to_string(shape));
  }
  if (bias.dtype != DType::int32) {
    check_float(operation_, "bias", bias.dtype);
    epilogue_.bias = as_dense(bias, bias_copy_).data;
    epilogue_.bias_dtype = bias.dtype;
  } else if (x_.dtype == DType::int8 && weights_->format.group_size == 0) {
    integer_bias_ = as_dense(bias, bias_copy_).as<int32_t>();
  } else {
    fail("{}: an int32 bias needs int8 x and a weight without groups; x is {} and group_size is {}",
         operation_, name_of(x_.dtype), weights_->format.group_size);
  }
}

kernels::Product LinearArguments::product(std::span<const kernels::RowBlock> blocks) const {
  return {.weights = weights_,
          .columns = {0, weights_->product_columns()},
          .x_dtype = x_.dtype,
          .integer_bias = integer_bias_,
          .epilogue = epilogue_,
          .blocks = blocks,
          .bias_stride = weights_->columns};
}

Dims LinearArguments::shape_like_x() const {
  Dims shape = x_.shape;
  shape.back() = weights_->result_columns();
  return shape;
}

kernels::Destination LinearArguments::prepare_output(const Dims& shape) {
  const std::optional<TensorView>& residual = options_.residual;
  if (residual && residual->shape != shape) {
    fail("{}: residual has shape {} but the result has {}", operation_, to_string(residual->shape),
         to_string(shape));
  }
  if (options_.out) {
    const TensorView& out = *options_.out;
    check_output(operation_, out, shape, epilogue_.out_dtype);
    check_apart(operation_, out, x_, "x");
    if (w_.packed == nullptr) check_apart(operation_, out, w_.plain, "w");
    if (options_.bias) check_apart(operation_, out, *options_.bias, "bias");
    if (options_.x_scale) check_apart(operation_, out, *options_.x_scale, "x_scale");
    if (residual && !same_elements(out, *residual)) {
      check_apart(operation_, out, *residual, "residual, and is not the same array");
    }
    static_cast<TensorView&>(result_) = out;
  } else {
    result_ = empty(shape, epilogue_.out_dtype);
  }

  kernels::Destination destination{.out = result_.data, .out_stride = shape.back()};
  if (const auto stride = row_stride_of(result_)) {
    destination.out_stride = *stride;
  } else {
    destination.out = staged_result_ = dense_like(result_, result_copy_).data;
  }
  if (residual) {
    const Rows rows = as_rows(*residual, residual_copy_);
    destination.residual = rows.data;
    destination.residual_stride = rows.stride;
  }
  return destination;
}

Tensor LinearArguments::finish() {
  if (staged_result_ != nullptr) {
    kernels::reorder({staged_result_, result_.dtype, result_.shape}, result_);
  }
  return std::move(result_);
}

}  // namespace plait
