#include "ops/linear_arguments.h"

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "ops/gpu_arrays.h"
#include "ops/shapes.h"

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
    : operation_(operation),
      x_(x),
      w_(w),
      options_(options),
      shape_like_x_(linear_shape(operation, x.shape,
                                 w.packed != nullptr ? w.packed->shape() : w.plain.shape,
                                 options.activation, has_experts)) {
  take_weights();
  check_device(operation, "w", weights_->device, x.device);
  take_x();
  take_bias();
  epilogue_.activation = options.activation;
  epilogue_.result_columns = weights_->result_columns();
  epilogue_.out_dtype =
      options.out_dtype.value_or(size_of(x.dtype) == 1 ? DType::float32 : x.dtype);
  check_float(operation, "out_dtype", epilogue_.out_dtype);
  if (options.residual) {
    check_device(operation, "residual", options.residual->device, x.device);
    check_float(operation, "residual", options.residual->dtype);
    epilogue_.residual_dtype = options.residual->dtype;
  }
}

void LinearArguments::take_weights() {
  const bool gated = is_gated(options_.activation);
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
}

void LinearArguments::take_x() {
  const kernels::WeightFormat& format = weights_->format;
  input_.rows = 1;
  for (int axis = 0; axis + 1 < x_.shape.size(); ++axis) input_.rows *= x_.shape[axis];

  // Only a GPU has an instruction for fp8 times fp8.
  const bool is_fp8 =
      x_.is_on_gpu() && x_.dtype == DType::float8_e4m3 && format.kind == WeightKind::fp8;
  if (x_.dtype == DType::int8 || is_fp8) {
    if (!is_fp8 && !kernels::is_integer(format.kind)) {
      fail("{}: int8 x needs int8 or int4 weights, not {}", operation_, name_of(format.kind));
    }
    if (!options_.x_scale) fail("{}: {} x needs x_scale", operation_, name_of(x_.dtype));
    const TensorView& scale = *options_.x_scale;
    if (scale.size() != 1 && scale.size() != input_.rows) {
      fail("{}: x_scale has shape {}, but needs one value, or one for each of x's {} rows",
           operation_, to_string(scale.shape), input_.rows);
    }
    input_.row_scales =
        x_.is_on_gpu() ? as_floats_on_gpu(operation_, "x_scale", scale, scales_copy_, x_.device)
                       : as_floats(operation_, "x_scale", scale, scales_copy_);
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
  check_device(operation_, "bias", bias.device, x_.device);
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

kernels::Destination LinearArguments::prepare_output(const Dims& shape) {
  const std::optional<TensorView>& residual = options_.residual;
  if (residual && residual->shape != shape) {
    fail("{}: residual has shape {} but the result has {}", operation_, to_string(residual->shape),
         to_string(shape));
  }
  output_.emplace(operation_, options_.out ? &*options_.out : nullptr, shape, epilogue_.out_dtype,
                  x_.device);
  if (options_.out) {
    const TensorView& out = *options_.out;
    check_apart(operation_, out, x_, "x");
    if (w_.packed == nullptr) check_apart(operation_, out, w_.plain, "w");
    if (options_.bias) check_apart(operation_, out, *options_.bias, "bias");
    if (options_.x_scale) check_apart(operation_, out, *options_.x_scale, "x_scale");
    if (residual && !same_elements(out, *residual)) {
      check_apart(operation_, out, *residual, "residual, and is not the same array");
    }
  }
  kernels::Destination destination{output_->rows().data, output_->rows().stride};
  if (residual) {
    const Rows rows = as_rows(*residual, residual_copy_);
    destination.residual = rows.data;
    destination.residual_stride = rows.stride;
  }
  return destination;
}

}  // namespace plait
