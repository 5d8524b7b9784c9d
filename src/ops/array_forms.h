#pragma once

#include <optional>
#include <string_view>

#include "plait/tensor.h"
#include "platform/memory.h"

// Arrays in the forms that the kernels take. One that has the form already is used where it lies;
// any other is copied into the scratch, on its own device.

namespace plait {

constexpr bool is_kernel_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::bfloat16 || dtype == DType::float16;
}

// Throws "<operation>: <argument> must be float32, bfloat16 or float16" unless it is.
void check_float(std::string_view operation, std::string_view argument, DType dtype);

// Throws if `out` may share a byte with that input.
void check_apart(std::string_view operation, const TensorView& out, const TensorView& input,
                 std::string_view argument);

inline TensorView transposed(TensorView matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// A dense array like the view, at that address on its device.
inline TensorView dense_at(const TensorView& view, void* data) {
  return TensorView(data, view.dtype, view.shape).on(view.device);
}

void copy_bytes_on(int device, std::byte* to, const std::byte* from, int64_t bytes);
void zero_bytes_on(int device, std::byte* to, int64_t bytes);

// With undefined contents.
TensorView dense_like(const TensorView& view, Scratch& scratch);
TensorView as_dense(const TensorView& view, Scratch& scratch);

// For a weight, whose copy is too large to keep.
Tensor dense_copy_unless_dense(const TensorView& view);

struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
};
Rows as_rows(const TensorView& view, Scratch& scratch);

// A result that kernels write as rows: a new array, or the caller's `out`, which is checked here.
class Output {
 public:
  Output(std::string_view operation, const TensorView* out, const Dims& shape, DType dtype,
         int device);

  const Rows& rows() const { return rows_; }
  DType dtype() const { return result_.dtype; }
  // An `out` whose rows are not contiguous gets its values here.
  Tensor finish();

 private:
  Tensor result_;
  Rows rows_;
  Scratch copy_;
};

// The values of an array of any real dtype on the CPU, in row-major order.
const float* as_floats(std::string_view operation, std::string_view argument,
                       const TensorView& view, Scratch& scratch);

}  // namespace plait
