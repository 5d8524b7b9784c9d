#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include "plait/dtype.h"

namespace plait {

inline constexpr int kMaxAxes = 8;

// A device is this, or the number that CUDA gives a GPU.
inline constexpr int kCpu = -1;

// A shape or strides. It never allocates, and throws when given more than kMaxAxes values.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }

  void push_back(int64_t value) {
    if (size_ == kMaxAxes) throw_too_many_axes();
    values_[size_++] = value;
  }
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  [[noreturn]] static void throw_too_many_axes();

  std::array<int64_t, kMaxAxes> values_{};
  int size_ = 0;
};

// "[4, 4096]"
std::string to_string(const Dims& dims);

// Elements that somebody else owns. Strides count elements, and may be zero or negative.
struct TensorView {
  TensorView() = default;
  // Dense and row-major. Throws if an extent is negative or the size in bytes overflows.
  TensorView(void* data, DType dtype, const Dims& shape);
  TensorView(void* data, DType dtype, const Dims& shape, const Dims& strides);
  // A pointer to const gives a view that is refused as an output.
  template <typename T>
  TensorView(T* data, const Dims& shape)
      : TensorView(const_cast<std::remove_const_t<T>*>(data), dtype_of(T{}), shape) {
    writable = !std::is_const_v<T>;
  }

  int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    return count;
  }
  int64_t bytes() const { return size() * size_of(dtype); }
  bool is_on_gpu() const { return device != kCpu; }
  // The same, said to lie on that device.
  TensorView on(int where) const {
    TensorView view = *this;
    view.device = where;
    return view;
  }
  // Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;
  // Indices [begin, end) of one axis. Throws if they are out of range.
  TensorView slice(int axis, int64_t begin, int64_t end) const;
  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }

  void* data = nullptr;
  DType dtype = DType::float32;
  bool writable = true;
  int device = kCpu;
  Dims shape;
  Dims strides;
};

// A view that keeps its elements alive; copies share them. Operations return one: it owns a new
// array, or is the caller's `out` with no owner.
struct Tensor : TensorView {
  Tensor() = default;
  explicit Tensor(const TensorView& view, std::shared_ptr<void> owner = nullptr)
      : TensorView(view), owner(std::move(owner)) {}

  std::shared_ptr<void> owner;
};

// A dense array, aligned to a cache line, with undefined contents.
Tensor empty(const Dims& shape, DType dtype, int device = kCpu);

}  // namespace plait
