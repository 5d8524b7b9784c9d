#include "kernels/addr.h"

#include <array>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/addr.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

#include "kernels/formulas/addr-inl.h"

// Each family computes one row. These need no conversion, so the compiler vectorises them, with
// multiplications of widths that Highway lacks. Integers are unsigned here, so that they wrap.
template <typename T, bool kIsBool = false>
struct Plain {
  using Element = T;
  using Factor = T;

  template <AddrForm kForm>
  static HWY_INLINE void row(T beta, const T* x, T factor, const T* factors, T* out,
                             int64_t count) {
    using Wide = std::conditional_t<sizeof(T) < 4, uint32_t, T>;
    const Wide constant = kForm == AddrForm::constant ? Wide{beta} * *x : 0;
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) {
      const Wide term = kForm == AddrForm::unread || kForm == AddrForm::constant ? constant : x[j];
      if constexpr (kIsBool) {
        out[j] = static_cast<T>(term | (factor & factors[j])) != 0;
      } else {
        out[j] = static_cast<T>(combine<kForm, Wide>(beta, term, factor, factors[j]));
      }
    }
  }
};

template <typename T>
struct Narrow {
  using Element = T;
  using Factor = float;

  template <AddrForm kForm>
  static HWY_INLINE void row(float beta, const T* x, float factor, const float* factors, T* out,
                             int64_t count) {
    constexpr bool kReadsX = kForm == AddrForm::added || kForm == AddrForm::scaled;
    const Floats constant =
        hn::Set(kFloats, kForm == AddrForm::constant ? beta * static_cast<float>(*x) : 0);
    const auto result = [&](Floats term, int64_t j) HWY_ATTR {
      return combine<kForm>(hn::Set(kFloats, beta), kReadsX ? term : constant,
                            hn::Set(kFloats, factor), load_floats(factors + j));
    };
    int64_t first = 0;
    if constexpr (kWorksOnPairs) {
      for (; first + 2 * kLanes <= count; first += 2 * kLanes) {
        const Words pairs = kReadsX ? load_narrow<uint32_t>(x + first) : hn::Zero(kWords);
        const Floats even = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
        const Floats odd = hn::BitCast(kFloats, pairs & hn::Set(kWords, 0xFFFF0000));
        store_pairs(result(even, first), result(odd, first + kLanes), out + first);
      }
    }
    for_each_vector(count - first, [&](int64_t i, auto... rest) HWY_ATTR {
      const int64_t j = first + i;
      store_floats(result(kReadsX ? load_floats(x + j, rest...) : constant, j), out + j, rest...);
    });
  }

  // Two bfloat16 come apart and together with no shuffle, if the even ones keep to one vector.
  static constexpr bool kWorksOnPairs = std::is_same_v<T, BFloat16> && !PLAIT_TARGET_IS_PORTABLE;

  static void arrange(float* factors, int64_t count) {
    for (int64_t first = 0; first + 2 * kLanes <= count; first += 2 * kLanes) {
      float arranged[2 * kLanes];
      for (int i = 0; i < 2 * kLanes; ++i) arranged[i % 2 * kLanes + i / 2] = factors[first + i];
      std::memcpy(factors + first, arranged, sizeof(arranged));
    }
  }

  // Every NaN here has a low half of zeros, so rounding leaves it a NaN.
  static HWY_INLINE void store_pairs([[maybe_unused]] Floats even, [[maybe_unused]] Floats odd,
                                     [[maybe_unused]] T* to) {
#if !PLAIT_TARGET_IS_PORTABLE
    const hn::ScalableTag<int16_t> shorts;
    const auto high =
        hn::OddEven(hn::BitCast(shorts, odd),
                    hn::BitCast(shorts, hn::ShiftRight<16>(hn::BitCast(kWords, even))));
    const auto low = hn::OddEven(hn::BitCast(shorts, hn::ShiftLeft<16>(hn::BitCast(kWords, odd))),
                                 hn::BitCast(shorts, even));
    // More than half, or half of an odd number. The first bit is flipped for the signed comparison.
    const auto rounds_up = (low ^ hn::Set(shorts, INT16_MIN)) > hn::Neg(high & hn::Set(shorts, 1));
    hn::StoreU(high - hn::VecFromMask(shorts, rounds_up), shorts, reinterpret_cast<int16_t*>(to));
#endif
  }
};

template <typename Family, AddrForm kForm>
[[gnu::flatten]] void run_rows(const AddrRows& operands, Range rows) {
  using Element = typename Family::Element;
  using Factor = typename Family::Factor;
  // Memory is fastest with several streams, so rows that lie far apart take turns, a piece at a
  // time.
  constexpr int64_t kStreams = 4;
  constexpr int64_t kPiece = 8 * kCacheLine / sizeof(Element);
  constexpr bool kReadsX = kForm == AddrForm::added || kForm == AddrForm::scaled;
  const AddrRows o = operands;  // a copy, which no store can alias
  const auto beta = *static_cast<const Factor*>(o.beta);
  const int64_t band = ceil_div(rows.size(), kStreams);
  for (int64_t first = rows.begin; first < rows.begin + band; ++first) {
    for (int64_t j = 0; j < o.columns; j += kPiece) {
      for (int64_t i = first; i < rows.end; i += band) {
        const Element* x = static_cast<const Element*>(o.x) + i * o.x_stride + (kReadsX ? j : 0);
        Element* out = static_cast<Element*>(o.out) + i * o.out_stride + j;
        PLAIT_UNROLL
        for (int64_t at = 2 * kPiece; at < 3 * kPiece; at += kCacheLine / sizeof(Element)) {
          __builtin_prefetch((kReadsX ? x : out) + at);
        }
        Family::template row<kForm>(beta, x, static_cast<const Factor*>(o.row_factors)[i],
                                    static_cast<const Factor*>(o.column_factors) + j, out,
                                    HWY_MIN(kPiece, o.columns - j));
      }
    }
  }
}

template <typename Family>
constexpr void add_variants(DType dtype, AddrKernel*& next) {
  using enum AddrForm;
  void (*arrange)(float*, int64_t) = nullptr;
  if constexpr (requires { requires Family::kWorksOnPairs; }) arrange = Family::arrange;
  *next++ = {dtype, unread, run_rows<Family, unread>, arrange};
  *next++ = {dtype, added, run_rows<Family, added>, arrange};
  *next++ = {dtype, scaled, run_rows<Family, scaled>, arrange};
  *next++ = {dtype, constant, run_rows<Family, constant>, arrange};
}

constexpr auto all_variants() {
  std::array<AddrKernel, 40> kernels{};
  AddrKernel* next = kernels.data();
  add_variants<Plain<float>>(DType::float32, next);
  add_variants<Plain<double>>(DType::float64, next);
  add_variants<Narrow<BFloat16>>(DType::bfloat16, next);
  add_variants<Narrow<Float16>>(DType::float16, next);
  add_variants<Plain<uint8_t>>(DType::int8, next);
  add_variants<Plain<uint8_t>>(DType::uint8, next);
  add_variants<Plain<uint16_t>>(DType::int16, next);
  add_variants<Plain<uint32_t>>(DType::int32, next);
  add_variants<Plain<uint64_t>>(DType::int64, next);
  add_variants<Plain<uint8_t, true>>(DType::boolean, next);
  return kernels;
}

}  // namespace

std::span<const AddrKernel> list_addr_kernels() {
  static constexpr auto kKernels = all_variants();
  return kKernels;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(list_addr_kernels);

std::span<const AddrKernel> addr_kernels() { return HWY_DYNAMIC_DISPATCH(list_addr_kernels)(); }

}  // namespace plait::kernels
#endif
