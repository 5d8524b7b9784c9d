// Loads that widen to fp32 and stores that round from it, to nearest with ties to even. Infinities
// and NaN survive. Highway's own conversions promise neither on every target.

#if defined(PLAIT_KERNELS_CPU_CONVERT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_CONVERT_INL_H_
#undef PLAIT_KERNELS_CPU_CONVERT_INL_H_
#else
#define PLAIT_KERNELS_CPU_CONVERT_INL_H_
#endif

#include "kernels/cpu/targets.h"

#include <hwy/highway.h>

#include <cstring>
#include <limits>

#include "plait/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::ScalableTag<uint32_t> kWords;
// As many narrow lanes as a vector has floats.
template <typename T>
inline constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;
inline constexpr int kLanes = hn::MaxLanes(kFloats);

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
using Halves = hn::Vec<hn::Rebind<uint16_t, hn::ScalableTag<float>>>;

template <typename T>
HWY_INLINE auto load_narrow(const void* from) {
  return hn::LoadU(kNarrow<T>, static_cast<const T*>(from));
}

// Each lane must fit the narrow type.
template <typename T>
HWY_INLINE void store_narrow(Ints values, void* to) {
  hn::StoreU(hn::DemoteTo(kNarrow<T>, values), kNarrow<T>, static_cast<T*>(to));
}

HWY_INLINE Floats floats_from_fp16(Halves bits) {
#if PLAIT_TARGET_IS_PORTABLE
  const Ints wide = hn::PromoteTo(kInts, bits);
  const Ints fields = hn::ShiftLeft<13>(wide & hn::Set(kInts, 0x7FFF));
  const Floats finite = hn::BitCast(kFloats, fields) * hn::Set(kFloats, 0x1p112F);
  const Ints magnitude =
      hn::IfThenElse(fields < hn::Set(kInts, 0x7C00 << 13), hn::BitCast(kInts, finite),
                     fields | hn::Set(kInts, 0x7F800000));
  return hn::BitCast(kFloats, magnitude | hn::ShiftLeft<16>(wide & hn::Set(kInts, 0x8000)));
#else
  return hn::PromoteTo(kFloats, hn::BitCast(kNarrow<hwy::float16_t>, bits));
#endif
}

// An e4m3's fields, moved into an fp16's, stand for 1/256 of its value. NaN comes out finite.
HWY_INLINE Floats load_e4m3_over_256(const void* from) {
  const auto extended = hn::PromoteTo(kNarrow<int16_t>, load_narrow<int8_t>(from));
  const Halves moved = hn::ShiftLeft<7>(hn::BitCast(kNarrow<uint16_t>, extended));
  return floats_from_fp16(moved & hn::Set(kNarrow<uint16_t>, 0xBF80));
}

// kLanes values, with no alignment needed.
HWY_INLINE Floats load_floats(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE Floats load_floats(const BFloat16* from) {
  const Words wide = hn::PromoteTo(kWords, load_narrow<uint16_t>(from));
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(wide));
}
HWY_INLINE Floats load_floats(const Float16* from) {
  return floats_from_fp16(load_narrow<uint16_t>(from));
}
HWY_INLINE Floats load_floats(const int8_t* from) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load_narrow<int8_t>(from)));
}
HWY_INLINE Floats load_floats(const Float8E4M3* from) {
  const Floats values = load_e4m3_over_256(from) * hn::Set(kFloats, 256.0F);
  return hn::IfThenElse(hn::Abs(values) > hn::Set(kFloats, 448.0F),
                        hn::Set(kFloats, std::numeric_limits<float>::quiet_NaN()), values);
}
HWY_INLINE Floats load_floats(const Float8E5M2* from) {
  const Halves extended = hn::PromoteTo(kNarrow<uint16_t>, load_narrow<uint8_t>(from));
  return floats_from_fp16(hn::ShiftLeft<8>(extended));
}

// The bits without their last kDropped, rounded to nearest with ties to even.
template <int kDropped>
HWY_INLINE Ints round_off(Words bits) {
  const Words odd = hn::ShiftRight<kDropped>(bits) & hn::Set(kWords, 1);
  const Words half = hn::Set(kWords, (1U << (kDropped - 1)) - 1);
  return hn::BitCast(kInts, hn::ShiftRight<kDropped>(bits + half + odd));
}

HWY_INLINE void store_floats(Floats values, float* to) { hn::StoreU(values, kFloats, to); }
HWY_INLINE void store_floats(Floats values, BFloat16* to) {
  const auto is_number = hn::RebindMask(kInts, hn::Eq(values, values));
  const Ints rounded = round_off<16>(hn::BitCast(kWords, values));
  store_narrow<uint16_t>(hn::IfThenElse(is_number, rounded, hn::Set(kInts, 0x7FC0)), to);
}
HWY_INLINE void store_floats(Floats values, Float16* to) {
#if PLAIT_TARGET_IS_PORTABLE
  float lanes[kLanes];
  store_floats(values, lanes);
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = Float16(lanes[lane]);
#else
  const auto narrow = hn::DemoteTo(kNarrow<hwy::float16_t>, values);
  hn::StoreU(hn::BitCast(kNarrow<uint16_t>, narrow), kNarrow<uint16_t>, &to->bits);
#endif
}
// To nearest, for magnitudes below 2^22. The last bit of 1.5 * 2^23 weighs 1, so the addition
// rounds.
HWY_INLINE Ints round_to_ints(Floats values) {
  const Floats anchor = hn::Set(kFloats, 0x1.8p23F);
  return hn::BitCast(kInts, values + anchor) - hn::BitCast(kInts, anchor);
}
// For values from -128 to 127.
HWY_INLINE void store_floats(Floats values, int8_t* to) {
  store_narrow<int8_t>(round_to_ints(values), to);
}
// Overflow gives NaN, as the type has no infinity.
HWY_INLINE void store_floats(Floats values, Float8E4M3* to) {
  const Floats magnitude = hn::Abs(values);
  const Ints normal = round_off<20>(hn::BitCast(kWords, magnitude)) - hn::Set(kInts, 120 << 3);
  // The last bit of 2^14 weighs as much as the smallest subnormal, so the addition rounds.
  const Floats anchor = hn::Set(kFloats, 0x1p14F);
  const Ints subnormal = hn::BitCast(kInts, magnitude + anchor) - hn::BitCast(kInts, anchor);
  const auto is_subnormal = hn::RebindMask(kInts, magnitude < hn::Set(kFloats, 0x1p-6F));
  const Ints fields = hn::IfThenElse(is_subnormal, subnormal, hn::Min(normal, hn::Set(kInts, 127)));
  const Ints sign = hn::ShiftRight<24>(hn::BitCast(kInts, values)) & hn::Set(kInts, 0x80);
  store_narrow<uint8_t>(fields | sign, to);
}

// Copies fewer than kLimit bytes, a power of two, in two pieces that may overlap, and with no call.
template <size_t kLimit>
HWY_INLINE void copy_below(void* to, const void* from, size_t bytes) {
  if constexpr (constexpr size_t kPiece = kLimit / 2; kPiece > 0) {
    if (bytes < kPiece) return copy_below<kPiece>(to, from, bytes);
    std::memcpy(to, from, kPiece);
    std::memcpy(static_cast<char*>(to) + bytes - kPiece,
                static_cast<const char*>(from) + bytes - kPiece, kPiece);
  }
}

// The first `count` lanes, for count < kLanes. A load leaves zeros in the others.
template <typename T>
HWY_INLINE Floats load_floats(const T* from, int64_t count) {
  T lanes[kLanes]{};
  copy_below<sizeof(lanes)>(lanes, from, count * sizeof(T));
  return load_floats(lanes);
}
template <typename T>
HWY_INLINE void store_floats(Floats values, T* to, int64_t count) {
  T lanes[kLanes];
  store_floats(values, lanes);
  copy_below<sizeof(lanes)>(to, lanes, count * sizeof(T));
}

// Calls step(i) for each whole vector of `count` values, then step(i, rest) if some are left. A
// step that is declared as (int64_t i, auto... rest) hands `rest...` to its loads and stores.
template <typename Step>
HWY_INLINE void for_each_vector(int64_t count, const Step& step) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) step(i);
  if constexpr (kLanes > 1) {
    if (i < count) step(i, count - i);
  }
}

// Calls body(T{}) for the element type of float32, bfloat16 or float16.
template <typename Body>
HWY_INLINE void with_float_type(DType dtype, const Body& body) {
  if (dtype == DType::float32) return body(float{});
  if (dtype == DType::bfloat16) return body(BFloat16{});
  body(Float16{});
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
