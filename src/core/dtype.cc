#include "plait/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/names.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames{
    "bool",     "int8",    "uint8",   "int16",         "uint16",      "int32",
    "uint32",   "int64",   "uint64",  "float8_e4m3fn", "float8_e5m2", "float16",
    "bfloat16", "float32", "float64", "complex64",     "complex128"};

constexpr std::array<std::pair<std::string_view, DType>, 6> kShortNames{{
    {"fp8", DType::float8_e4m3},
    {"float8_e4m3", DType::float8_e4m3},
    {"fp16", DType::float16},
    {"bf16", DType::bfloat16},
    {"fp32", DType::float32},
    {"fp64", DType::float64},
}};

// The bit fields of a narrow float.
template <DType kDType>
struct Fields {
  static constexpr int kWidth = 8 * size_of(kDType);
  static constexpr int kFraction = kDType == DType::bfloat16      ? 7
                                   : kDType == DType::float16     ? 10
                                   : kDType == DType::float8_e4m3 ? 3
                                                                  : 2;
  static constexpr int kBias = (1 << (kWidth - kFraction - 2)) - 1;
  static constexpr int kDropped = 23 - kFraction;
  static constexpr uint32_t kSign = 1U << (kWidth - 1);
  static constexpr uint32_t kNan = kSign - 1;
  // Infinity, or NaN in the type that has none.
  static constexpr uint32_t kOverflow =
      kDType == DType::float8_e4m3 ? kNan : kNan >> kFraction << kFraction;
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - kBias) << 23;
  // A float whose last bit weighs as much as this type's smallest subnormal.
  static constexpr uint32_t kSubnormalAnchor = kRebias + ((kDropped + 1U) << 23);
};

}  // namespace

std::string_view name_of(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

DType parse_dtype(std::string_view name) {
  for (const auto& [short_name, dtype] : kShortNames) {
    if (short_name == name) return dtype;
  }
  return static_cast<DType>(index_of_name("dtype", name, kNames));
}

template <DType kDType, typename Bits>
NarrowFloat<kDType, Bits>::NarrowFloat(float value) {
  using F = Fields<kDType>;
  const auto wide = std::bit_cast<uint32_t>(std::fabs(value));
  uint32_t narrow = F::kNan;
  if (wide < F::kRebias + (1U << 23)) {
    // The addition itself rounds to the subnormals' spacing.
    const float anchored = std::fabs(value) + std::bit_cast<float>(F::kSubnormalAnchor);
    narrow = std::bit_cast<uint32_t>(anchored) - F::kSubnormalAnchor;
  } else if (!std::isnan(value)) {
    const uint32_t half = (1U << (F::kDropped - 1)) - 1 + ((wide >> F::kDropped) & 1);
    narrow = std::min((wide - F::kRebias + half) >> F::kDropped, F::kOverflow);
  }
  bits = static_cast<Bits>(narrow | (std::signbit(value) ? F::kSign : 0));
}

template <DType kDType, typename Bits>
NarrowFloat<kDType, Bits>::operator float() const {
  using F = Fields<kDType>;
  const uint32_t narrow = bits & F::kNan;
  float magnitude = std::bit_cast<float>((narrow << F::kDropped) + F::kRebias);
  if (narrow >= F::kOverflow) {
    constexpr bool kHasInfinity = F::kOverflow != F::kNan;
    magnitude = kHasInfinity && narrow == F::kOverflow ? std::numeric_limits<float>::infinity()
                                                       : std::numeric_limits<float>::quiet_NaN();
  } else if (narrow >> F::kFraction == 0) {
    magnitude = std::bit_cast<float>(F::kSubnormalAnchor + narrow) -
                std::bit_cast<float>(F::kSubnormalAnchor);
  }
  return (bits & F::kSign) != 0 ? -magnitude : magnitude;
}

template struct NarrowFloat<DType::bfloat16, uint16_t>;
template struct NarrowFloat<DType::float16, uint16_t>;
template struct NarrowFloat<DType::float8_e4m3, uint8_t>;
template struct NarrowFloat<DType::float8_e5m2, uint8_t>;

}  // namespace plait
