// The activation functions, on vectors.

#if defined(PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#undef PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#else
#define PLAIT_KERNELS_CPU_ACTIVATIONS_INL_H_
#endif

#include "kernels/cpu/convert-inl.h"

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

// Past ±104 the result is zero or infinity already. NaN gives some number: every caller
// multiplies by its own x afterwards.
HWY_INLINE Floats exponential(Floats x) {
  const Floats limit = hn::Set(kFloats, 104.0F);
  const Floats below = hn::IfThenElse(x < limit, x, limit);
  return hn::Exp(kFloats, hn::Max(below, hn::Neg(limit)));
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats magnitude_of(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Floats if_negative(Floats x, Floats yes, Floats no) {
  return hn::IfThenElse(x < hn::Zero(kFloats), yes, no);
}

#include "kernels/formulas/activations-inl.h"

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
