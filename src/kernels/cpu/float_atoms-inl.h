// The weight decoders for float activations, each joined to the fused multiply-add. An atom's
// weights(line, column, part) gives element `part` of a line, for kLanes columns.

#if defined(PLAIT_KERNELS_CPU_FLOAT_ATOMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_FLOAT_ATOMS_INL_H_
#undef PLAIT_KERNELS_CPU_FLOAT_ATOMS_INL_H_
#else
#define PLAIT_KERNELS_CPU_FLOAT_ATOMS_INL_H_
#endif

#include "kernels/cpu/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

// One byte of each word, moved to the top, with zeros below it. There it converts to float as a
// signed number times 2^24, which saves the shift that would extend its sign.
HWY_INLINE Floats top_byte_as_float(Words words, int byte) {
#if PLAIT_TARGET_IS_PORTABLE
  const Words moved = hn::ShiftLeft<24>(hn::ShiftRightSame(words, 8 * byte));
#else
  Words moved = hn::ShiftLeft<24>(words);
  if (byte == 3) {
    moved = words & hn::Set(kWords, 0xFF000000);
  } else if (byte != 0) {
    const uint32_t first = static_cast<uint32_t>(byte) << 24 | 0x808080;
    alignas(16)
        const uint32_t picks[] = {first, first + (4 << 24), first + (8 << 24), first + (12 << 24)};
    moved = hn::TableLookupBytesOr0(words, hn::LoadDup128(kWords, picks));
  }
#endif
  return hn::ConvertTo(kFloats, hn::BitCast(kInts, moved));
}

template <WeightKind kWeightKind>
struct FloatAtom {
  using Value = Floats;
  static constexpr WeightKind kKind = kWeightKind;
  static constexpr int kParts = 1 << log2_line_depth(kKind);
  static constexpr int kRunLines = 0;
  // The quantised decoders need registers of their own.
  static constexpr int kMaxRows = is_quantised(kKind) ? 4 : 6;
  static constexpr float kXFactor = kKind == WeightKind::int8   ? 0x1p-24F
                                    : kKind == WeightKind::int4 ? 0x1p-28F
                                    : kKind == WeightKind::fp8  ? 256.0F
                                                                : 1.0F;

  static HWY_INLINE Floats weights(const std::byte* line, int column, int part) {
    const int planar = part * kPanelColumns + column;
    if constexpr (kKind == WeightKind::float16) {
      return load_floats(reinterpret_cast<const Float16*>(line) + planar);
    } else if constexpr (kKind == WeightKind::fp8) {
      return load_e4m3_over_256(line + planar);
    } else {
      return from_words(load_words(line, column), part);
    }
  }
  static HWY_INLINE Floats activation(const std::byte* x) {
    return hn::Set(kFloats, *reinterpret_cast<const float*>(x));
  }
  static HWY_INLINE Floats multiply_add(Floats weights, Floats x, Floats sum) {
#if PLAIT_TARGET_IS_X86
    // Left to choose among the instruction's three forms, g++ copies and spills the sums.
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(weights.raw));
    return sum;
#else
    return hn::MulAdd(weights, x, sum);
#endif
  }

 private:
  static HWY_INLINE Floats from_words(Words words, [[maybe_unused]] int part) {
    if constexpr (kKind == WeightKind::float32) {
      return hn::BitCast(kFloats, words);
    } else if constexpr (kKind == WeightKind::bfloat16) {
      const Words high = words & hn::Set(kWords, 0xFFFF0000);
      return hn::BitCast(kFloats, part == 0 ? hn::ShiftLeft<16>(words) : high);
    } else if constexpr (kKind == WeightKind::int8) {
      return top_byte_as_float(words ^ hn::Set(kWords, 0x80808080), part);
    } else {
      const Words nibbles = words ^ hn::Set(kWords, 0x88888888);
      const Words on_top = part < 4 ? hn::ShiftLeft<4>(nibbles) : nibbles;
      return top_byte_as_float(on_top & hn::Set(kWords, 0xF0F0F0F0), part % 4);
    }
  }
};

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
