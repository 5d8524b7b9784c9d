// The activation functions, on vectors.

#if defined(PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#undef PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#else
#define PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#endif

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

// 2^n exp(r), by a fit good to 1e-7. At the bounds the exponent's field is 0 or 255, so a result
// that would be subnormal is zero, and one above 2.4e38 infinite. NaN gives infinity.
HWY_INLINE Floats exponential(Floats x) {
  x = hn::Max(hn::IfThenElse(x < splat(88.8F), x, splat(88.8F)), splat(-88.0F));
  // The last bit of this weighs 1, so its low bits become n + 127.
  const Floats anchor = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), anchor);
  const Floats n = shifted - anchor;
  // ln 2 in two parts, of which the first times n is exact.
  const Floats r = hn::MulAdd(n, splat(-1.42860677e-6F), hn::MulAdd(n, splat(-0.693145752F), x));
  // A minimax fit, in a short chain: its latency is what bounds an activation.
  const Floats square = r * r;
  const Floats high = hn::MulAdd(hn::MulAdd(splat(0.0083125243F), r, splat(0.041890122F)), square,
                                 hn::MulAdd(splat(0.166671142F), r, splat(0.499992311F)));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::MulAdd(high, square, r + splat(1.0F)) * power;
}

HWY_INLINE Floats magnitude_of(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Floats if_negative(Floats x, Floats yes, Floats no) {
  return hn::IfThenElse(x < hn::Zero(kFloats), yes, no);
}

#include "kernels/formulas/activations-inl.h"

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
