#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace plait {

enum class DType : uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float8_e4m3,  // the "fn" form: no infinities, and 448 at most
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
inline constexpr int kDTypeCount = static_cast<int>(DType::complex128) + 1;

// Bytes in one element.
constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int8_t, kDTypeCount> kSizes{1, 1, 1, 2, 2, 4, 4, 8, 8,
                                                   1, 1, 2, 2, 4, 8, 8, 16};
  return kSizes[static_cast<size_t>(dtype)];
}

// NumPy's and PyTorch's name for the type, such as "bfloat16".
std::string_view name_of(DType dtype);

// The type with that name; "fp32", "bf16" and the like work too. Throws for any other.
DType parse_dtype(std::string_view name);

// Narrow floats, for storage. A conversion from float rounds to nearest, ties to even.
template <DType kDType, typename Bits>
struct NarrowFloat {
  NarrowFloat() = default;
  explicit NarrowFloat(float value);
  explicit operator float() const;
  Bits bits;
};
using BFloat16 = NarrowFloat<DType::bfloat16, uint16_t>;
using Float16 = NarrowFloat<DType::float16, uint16_t>;
using Float8E4M3 = NarrowFloat<DType::float8_e4m3, uint8_t>;  // overflow gives NaN
using Float8E5M2 = NarrowFloat<DType::float8_e5m2, uint8_t>;

// The DType of a C++ element type: dtype_of(float{}).
constexpr DType dtype_of(bool) { return DType::boolean; }
constexpr DType dtype_of(int8_t) { return DType::int8; }
constexpr DType dtype_of(uint8_t) { return DType::uint8; }
constexpr DType dtype_of(int16_t) { return DType::int16; }
constexpr DType dtype_of(uint16_t) { return DType::uint16; }
constexpr DType dtype_of(int32_t) { return DType::int32; }
constexpr DType dtype_of(uint32_t) { return DType::uint32; }
constexpr DType dtype_of(int64_t) { return DType::int64; }
constexpr DType dtype_of(uint64_t) { return DType::uint64; }
constexpr DType dtype_of(float) { return DType::float32; }
constexpr DType dtype_of(double) { return DType::float64; }
template <DType kDType, typename Bits>
constexpr DType dtype_of(NarrowFloat<kDType, Bits>) {
  return kDType;
}

}  // namespace plait
