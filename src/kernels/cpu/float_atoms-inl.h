// The weight decoders for float activations, each joined to the fused multiply-add.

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
  Words moved = byte == 0 ? hn::ShiftLeft<24>(words) : words & constant<0xFF000000>();
#if HWY_TARGET == HWY_AVX2
  if (byte == 1 || byte == 2) {
    const uint32_t* picks =
        byte == 1 ? lanes_in_memory<0x1808080, 4 << 24> : lanes_in_memory<0x2808080, 4 << 24>;
    moved = hn::TableLookupBytesOr0(words, hn::Load(kWords, picks));
  }
#else
  if (byte == 1 || byte == 2) moved = hn::ShiftLeft<24>(hn::ShiftRightSame(words, 8 * byte));
#endif
  return hn::ConvertTo(kFloats, hn::BitCast(kInts, moved));
}

// One nibble of a word whose upper half is zero, less its bias. Setting all the other bits of the
// lower half, and an exponent at which the nibble's last bit weighs 1, makes it a float that is
// too large by a constant. These two steps leave the multiplier's and the shifter's units alone.
template <int kNibble>
HWY_INLINE Floats nibble_as_float(Words half) {
  constexpr uint32_t kOthers = (150U - 4 * kNibble) << 23 | (0xFFFFU ^ 15U << 4 * kNibble);
  return hn::BitCast(kFloats, half | in_register(constant<kOthers>())) -
         hn::BitCast(kFloats, in_register(constant<kOthers | 8U << 4 * kNibble>()));
}

template <WeightKind kWeightKind>
struct FloatAtom {
  using enum WeightKind;
  using Value = Floats;
  static constexpr WeightKind kKind = kWeightKind;
  static constexpr std::string_view kName = "fma";
  static constexpr RowForm kRowForm = kKind == int4 ? RowForm::floats_by_nibble : RowForm::floats;
  static constexpr int kWeightBias = 0;
  static constexpr float kXFactor = kKind == int8 ? 0x1p-24F : kKind == fp8 ? 256.0F : 1.0F;
  static constexpr int kParts = 1 << log2_line_depth(kKind);
  static constexpr int kHeldParts = is_integer(kKind) ? 4 : 1;
  static constexpr int kStepLines = kParts <= 2 || kKind == int8 ? 2 : 1;
  static constexpr bool kHasAdjacentLines = kKind != float32;
  static constexpr bool kMayHaveGroups = is_quantised(kKind);
  static constexpr int kPrefetchLines = 1;
  static constexpr bool kWidens = false;
  // The quantised decoders need registers of their own.
  static constexpr int kMaxRows = is_quantised(kKind) ? 4 : 6;

  static HWY_INLINE Words hold(const std::byte* line, int column, int part) {
    const int planar = part * kPanelColumns + column;
    if constexpr (kKind == float16) {
      return hn::BitCast(kWords, load_floats(reinterpret_cast<const Float16*>(line) + planar));
    } else if constexpr (kKind == fp8) {
      return hn::BitCast(kWords, load_e4m3_over_256(line + planar));
    } else {
      const Words words = load_words(line, column);
      if constexpr (kKind == bfloat16) {
        return part == 0 ? hn::ShiftLeft<16>(words) : words & constant<0xFFFF0000>();
      } else if constexpr (kKind == int4) {
        forget_loads();  // or g++ shares the mask between two vectors by way of the stack
        return part == 0 ? words & constant<0xFFFF>() : hn::ShiftRight<16>(words);
      } else {
        return kKind == int8 ? words ^ constant<0x80808080>() : words;
      }
    }
  }
  static HWY_INLINE Floats weights(Words held, int part) {
    if constexpr (kKind == int4) {
      return part % 4 == 0   ? nibble_as_float<0>(held)
             : part % 4 == 1 ? nibble_as_float<1>(held)
             : part % 4 == 2 ? nibble_as_float<2>(held)
                             : nibble_as_float<3>(held);
    } else {
      return kKind == int8 ? top_byte_as_float(held, part) : hn::BitCast(kFloats, held);
    }
  }
  static HWY_INLINE Floats multiply_add(Floats weights, Floats x, Floats sum) {
    return fused_multiply_add(weights, x, sum);
  }
};

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
