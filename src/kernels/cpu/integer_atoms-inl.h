// The integer multiply atoms. Every one is exact for all inputs.
//
// Highway has no target for the dot-product extensions, so each is one line of assembly. That
// needs no target attribute, and so inlines into the main loop. is_supported() guards it.

#if defined(PLAIT_KERNELS_CPU_INTEGER_ATOMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_INTEGER_ATOMS_INL_H_
#undef PLAIT_KERNELS_CPU_INTEGER_ATOMS_INL_H_
#else
#define PLAIT_KERNELS_CPU_INTEGER_ATOMS_INL_H_
#endif

#include "kernels/cpu/tile_loop-inl.h"
#include "platform/cpu_features.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

// What most atoms share: four unsigned bytes of weights meet four signed bytes of x.
template <WeightKind kWeightKind>
struct ByteAtom {
  using Value = Ints;
  static constexpr WeightKind kKind = kWeightKind;
  static constexpr int kParts = kKind == WeightKind::int4 ? 2 : 1;
  static constexpr int kHeldParts = kParts;
  static constexpr int kStepLines = 4;
  static constexpr int kPrefetchLines = 1;
  static constexpr bool kHasAdjacentLines = true;
  static constexpr bool kMayHaveGroups = true;
  static constexpr bool kWidens = false;
  static constexpr int kMaxRows = 4;
  static constexpr RowForm kRowForm = RowForm::bytes;
  static constexpr float kXFactor = 1;
  static constexpr int kWeightBias = kKind == WeightKind::int4 ? 8 : 128;

  static bool is_supported() { return true; }
  static HWY_INLINE Words hold(const std::byte* line, int column, int /*part*/) {
    return load_words(line, column);
  }
  static HWY_INLINE Ints weights(Words words, [[maybe_unused]] int part) {
    if constexpr (kKind == WeightKind::int4) {
      words = (part == 0 ? words : hn::ShiftRight<4>(words)) & hn::Set(kWords, 0x0F0F0F0F);
    }
    return hn::BitCast(kInts, words);
  }
};

#if PLAIT_TARGET_IS_X86

template <WeightKind kKind>
struct DotAtom : ByteAtom<kKind> {
  static constexpr std::string_view kName = "vnni";
  static constexpr int kMaxRows = kKind == WeightKind::int8 ? 6 : 4;

  static bool is_supported() { return HWY_TARGET == HWY_AVX2 ? has_avx_vnni() : has_avx512_vnni(); }
  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(weights.raw), "x"(x.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(x.raw));
#endif
    return sum;
  }
};

// Their products are added in assembly, as the compiler would regroup the sums and spill them.
#if HWY_TARGET == HWY_AVX2
HWY_INLINE Ints multiply_shorts(Ints a, Ints b) { return {_mm256_madd_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints multiply_bytes(Ints a, Ints b) { return {_mm256_maddubs_epi16(a.raw, b.raw)}; }
#else
HWY_INLINE Ints multiply_shorts(Ints a, Ints b) { return {_mm512_madd_epi16(a.raw, b.raw)}; }
HWY_INLINE Ints multiply_bytes(Ints a, Ints b) { return {_mm512_maddubs_epi16(a.raw, b.raw)}; }
#endif

// vpmaddubsw would saturate on two products of whole bytes, so these are multiplied as int16.
struct Int8Atom : ByteAtom<WeightKind::int8> {
  static constexpr std::string_view kName = "pmaddwd";
  static constexpr int kParts = 2;
  static constexpr int kHeldParts = 2;
  static constexpr RowForm kRowForm = RowForm::byte_pairs;

  static HWY_INLINE Ints weights(Words words, int part) {
    const auto pairs = hn::BitCast(hn::ScalableTag<uint16_t>(), words);
    const Ints even = hn::BitCast(kInts, pairs) & hn::Set(kInts, 0x00FF00FF);
    return part == 0 ? even : hn::BitCast(kInts, hn::ShiftRight<8>(pairs));
  }
  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(multiply_shorts(weights, x).raw));
    return sum;
  }
};

// A 16-bit lane takes four products a line, and holds sixteen: 16 * 15 * 128 = 30,720.
struct Int4Atom : ByteAtom<WeightKind::int4> {
  static constexpr std::string_view kName = "pmaddubsw";
  static constexpr bool kWidens = true;

  static HWY_INLINE Ints multiply(Ints weights, Ints x) {
    Ints product = multiply_bytes(weights, x);
    asm volatile("" : "+v"(product.raw));  // here, and not where it is first used
    return product;
  }

  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
    asm("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(multiply_bytes(weights, x).raw));
    return sum;
  }
  static HWY_INLINE Ints widen_and_add(Ints narrow, Ints wide) {
    Ints sum = multiply_shorts(narrow, hn::BitCast(kInts, constant<0x00010001>()));
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "vm"(wide.raw));
    return sum;
  }
};

#elif HWY_TARGET == HWY_NEON

// NEON multiplies signed bytes by signed bytes. Nibbles are such as they stand.
template <WeightKind kKind>
struct SignedByteAtom : ByteAtom<kKind> {
  static constexpr int kWeightBias = kKind == WeightKind::int4 ? 8 : 0;

  static HWY_INLINE Ints weights(Words words, int part) {
    const Ints bytes = ByteAtom<kKind>::weights(words, part);
    return kKind == WeightKind::int4 ? bytes : bytes ^ hn::Set(kInts, ~0x7F7F7F7F);
  }
};

template <WeightKind kKind>
struct DotAtom : SignedByteAtom<kKind> {
  static constexpr std::string_view kName = "sdot";

  static bool is_supported() { return has_neon_dot_product(); }
  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(weights.raw), "w"(x.raw));
    return sum;
  }
};

template <WeightKind kKind>
struct WideningAtom : SignedByteAtom<kKind> {
  static constexpr std::string_view kName = "smull";

  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
    const int8x16_t a = vreinterpretq_s8_s32(weights.raw);
    const int8x16_t b = vreinterpretq_s8_s32(x.raw);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return sum + Ints(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))));
  }
};
using Int8Atom = WideningAtom<WeightKind::int8>;
using Int4Atom = WideningAtom<WeightKind::int4>;

#else

// What vpdpbusd computes.
template <WeightKind kKind>
struct PortableAtom : ByteAtom<kKind> {
  static constexpr std::string_view kName = "multiply";

  static HWY_INLINE Ints multiply_add(Ints weights, Ints x, Ints sum) {
    PLAIT_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      const Ints weight = hn::ShiftRightSame(weights, shift) & hn::Set(kInts, 0xFF);
      sum = sum + weight * hn::ShiftRight<24>(hn::ShiftLeftSame(x, 24 - shift));
    }
    return sum;
  }
};
using Int8Atom = PortableAtom<WeightKind::int8>;
using Int4Atom = PortableAtom<WeightKind::int4>;

#endif

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
