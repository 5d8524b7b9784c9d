#include "plait/tensor.h"

#include <fmt/format.h>

#include "core/fail.h"

namespace plait {
namespace {

// Far past any address space, and small enough that offsets can be added without overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 60;

void check_shape(const Dims& shape, DType dtype) {
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", to_string(shape));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes) || bytes > kMaxBytes) {
      fail("the size of a {} array of shape {} overflows", name_of(dtype), to_string(shape));
    }
  }
}

}  // namespace

void Dims::throw_too_many_axes() { fail("an array may have at most {} axes", kMaxAxes); }

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

TensorView::TensorView(void* data, DType dtype, const Dims& shape)
    : TensorView(data, dtype, shape, shape) {
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
}

TensorView::TensorView(void* data, DType dtype, const Dims& shape, const Dims& strides)
    : data(data), dtype(dtype), shape(shape), strides(strides) {
  check_shape(shape, dtype);
  if (strides.size() != shape.size()) {
    fail("shape {} and strides {} differ in length", to_string(shape), to_string(strides));
  }
}

bool TensorView::is_dense() const {
  int64_t expected = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    expected *= shape[axis];
  }
  return true;
}

TensorView TensorView::slice(int axis, int64_t begin, int64_t end) const {
  if (axis < 0 || axis >= shape.size() || begin < 0 || begin > end || end > shape[axis]) {
    fail("slice: shape {} has no indices [{}, {}) on axis {}", to_string(shape), begin, end, axis);
  }
  TensorView part = *this;
  part.data = as<std::byte>() + begin * strides[axis] * size_of(dtype);
  part.shape[axis] = end - begin;
  return part;
}

}  // namespace plait
