#include "ops/gpu_arrays.h"

#include "core/device.h"
#include "kernels/cuda/small_kernels.h"
#include "kernels/cuda/weights.h"
#include "kernels/reorder.h"
#include "ops/array_forms.h"
#include "platform/gpu.h"

namespace plait {

Tensor cuda::copy_to(const TensorView& array, int device) {
  if (array.is_on_gpu() && device != kCpu && device != array.device) {
    return copy_to(copy_to(array, kCpu), device);
  }
  Tensor result = empty(array.shape, array.dtype, device);
  Scratch copy;
  if (device == kCpu && !array.is_on_gpu()) {
    kernels::reorder(array, result);
  } else {
    transfer(result.data, as_dense(array, copy).data, result.bytes(),
             std::max(device, array.device));
  }
  return result;
}

const float* as_floats_on_gpu(std::string_view operation, std::string_view argument,
                              const TensorView& view, Scratch& scratch, int device) {
  const bool is_number = !view.is_on_gpu() && view.size() == 1;
  if (!is_number) check_device(operation, argument, view.device, device);
  if (!is_number && view.dtype == DType::float32) return as_dense(view, scratch).as<float>();
  const cuda::Matrix floats(scratch.reserve(view.size() * 4, device), 0, DType::float32);
  Scratch copy;
  if (is_number) {
    cuda::fill(floats, 1, *as_floats(operation, argument, view, copy), device);
  } else {
    // The CPU's conversion refuses the dtypes that neither takes.
    as_floats(operation, argument, TensorView(nullptr, view.dtype, {0}), copy);
    const cuda::Matrix values(as_dense(view, copy).data, 0, view.dtype);
    cuda::launch(cuda::conversion(values, floats, 1, view.size(), view.size()), device);
  }
  return reinterpret_cast<const float*>(floats.data);
}

std::vector<int64_t> read_integers(const TensorView& vector) {
  const Tensor copy = cuda::copy_to(vector, kCpu);
  if (copy.dtype == DType::int64) return {copy.as<int64_t>(), copy.as<int64_t>() + copy.size()};
  return {copy.as<int32_t>(), copy.as<int32_t>() + copy.size()};
}

PackedWeight pack_through_cpu(const TensorView& weight, PackOptions options) {
  Tensor scale;
  Tensor offset;
  if (options.scale) options.scale = scale = cuda::copy_to(*options.scale, kCpu);
  if (options.offset) options.offset = offset = cuda::copy_to(*options.offset, kCpu);
  const PackedWeight packed = pack(cuda::copy_to(weight, kCpu), options);
  return PackedWeight(cuda::upload(packed.weights(), weight.device));
}

PackedWeight quantize_through_cpu(const TensorView& weight, WeightKind kind,
                                  const QuantizeOptions& options) {
  const PackedWeight packed = quantize(cuda::copy_to(weight, kCpu), kind, options);
  return PackedWeight(cuda::upload(packed.weights(), weight.device));
}

}  // namespace plait
