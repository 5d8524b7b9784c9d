#include "ops/array_forms.h"

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/copy.h"
#include "kernels/cuda/small_kernels.h"
#include "kernels/reorder.h"

namespace plait {
namespace {

// Converts the values if their type is one of these.
template <typename... Types>
bool convert_to_floats(const TensorView& dense, float* floats) {
  const auto convert = [&]<typename T>(T) {
    if (dense.dtype != dtype_of(T{})) return false;
    std::transform(dense.as<T>(), dense.as<T>() + dense.size(), floats,
                   [](T value) { return static_cast<float>(value); });
    return true;
  };
  return (convert(Types{}) || ...);
}

// The elements from row to row, if the last axis is contiguous and the others make even rows.
[[gnu::always_inline]] inline std::optional<int64_t> row_stride_of(const TensorView& view) {
  const int last = view.shape.size() - 1;
  if (view.shape[last] > 1 && view.strides[last] != 1) return std::nullopt;
  int64_t stride = view.shape[last];
  int64_t rows = 1;
  for (int axis = last - 1; axis >= 0; --axis) {
    if (view.shape[axis] < 2) continue;
    if (rows == 1) stride = view.strides[axis];
    if (view.strides[axis] != rows * stride) return std::nullopt;
    rows *= view.shape[axis];
  }
  return stride;
}

}  // namespace

void check_float(std::string_view operation, std::string_view argument, DType dtype) {
  if (!is_kernel_float(dtype)) {
    fail("{}: {} must be float32, bfloat16 or float16, not {}", operation, argument,
         name_of(dtype));
  }
}

void check_apart(std::string_view operation, const TensorView& out, const TensorView& input,
                 std::string_view argument) {
  if (may_overlap(out, input)) fail("{}: out overlaps {}", operation, argument);
}

TensorView dense_like(const TensorView& view, Scratch& scratch) {
  TensorView dense(nullptr, view.dtype, view.shape);
  dense.data = scratch.reserve(dense.bytes(), view.device);
  dense.device = view.device;
  return dense;
}

TensorView as_dense(const TensorView& view, Scratch& scratch) {
  if (view.is_dense()) return view;
  const TensorView dense = dense_like(view, scratch);
  kernels::reorder(view, dense);
  return dense;
}

Tensor dense_copy_unless_dense(const TensorView& view) {
  if (view.is_dense()) return Tensor(view);
  Tensor dense = empty(view.shape, view.dtype, view.device);
  kernels::reorder(view, dense);
  return dense;
}

void copy_bytes_on(int device, std::byte* to, const std::byte* from, int64_t bytes) {
  device == kCpu ? copy_bytes(to, from, bytes) : cuda::copy_bytes(to, from, bytes, device);
}

void zero_bytes_on(int device, std::byte* to, int64_t bytes) {
  if (device != kCpu) return cuda::fill({to, 0, DType::int8}, bytes, 0, device);
  std::fill_n(to, bytes, std::byte{0});
}

Rows as_rows(const TensorView& view, Scratch& scratch) {
  if (const auto stride = row_stride_of(view)) return {view.data, *stride};
  return {as_dense(view, scratch).data, view.shape.back()};
}

Output::Output(std::string_view operation, const TensorView* out, const Dims& shape, DType dtype,
               int device)
    : result_(out != nullptr ? Tensor(*out) : empty(shape, dtype, device)) {
  check_device(operation, "out", result_.device, device);
  if (out != nullptr) check_output(operation, *out, shape, dtype);
  const auto stride = row_stride_of(result_);
  rows_ =
      stride ? Rows{result_.data, *stride} : Rows{dense_like(result_, copy_).data, shape.back()};
}

Tensor Output::finish() {
  if (rows_.data != result_.data) kernels::reorder(dense_at(result_, rows_.data), result_);
  return std::move(result_);
}

const float* as_floats(std::string_view operation, std::string_view argument,
                       const TensorView& view, Scratch& scratch) {
  check_device(operation, argument, view.device, kCpu);
  if (view.dtype == DType::float32) return as_dense(view, scratch).as<float>();
  auto* floats = dense_like({nullptr, DType::float32, view.shape}, scratch).as<float>();
  Scratch copy;
  if (!convert_to_floats<double, BFloat16, Float16, int8_t, uint8_t, int16_t, int32_t, int64_t>(
          as_dense(view, copy), floats)) {
    fail("{}: {} must hold floats or integers, not {}", operation, argument, name_of(view.dtype));
  }
  return floats;
}

}  // namespace plait
