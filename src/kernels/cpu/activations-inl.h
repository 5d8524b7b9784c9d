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

HWY_INLINE Floats times_sigmoid(Floats x, Floats argument) {
  return x / (hn::Set(kFloats, 1.0F) + exponential(hn::Neg(argument)));
}

// Keeps NaN, which Max need not.
HWY_INLINE Floats relu(Floats x) { return hn::IfThenZeroElse(x < hn::Zero(kFloats), x); }

HWY_INLINE Floats silu(Floats x) { return times_sigmoid(x, x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2/pi) * (x + 0.044715 x^3).
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kLinear = 1.5957691216F;
  const Floats slope =
      hn::MulAdd(x * x, hn::Set(kFloats, kLinear * 0.044715F), hn::Set(kFloats, kLinear));
  return times_sigmoid(x, x * slope);
}

// The normal distribution's tail beyond z is t * P(t) * exp(-z^2 / 2), with t = 1 / (1 + 0.3 z).
// P is a least-squares fit on [0, 13]. Unlike 1 + erf, it stays accurate for negative x.
HWY_INLINE Floats gelu(Floats x) {
  constexpr float kCoefficients[] = {0.0373438144F, -0.16409175F,  0.218116575F, -0.0644206601F,
                                     0.134200528F,  0.0982149019F, 0.121024979F, 0.119611658F};
  const Floats one = hn::Set(kFloats, 1.0F);
  const Floats t = one / hn::MulAdd(hn::Abs(x), hn::Set(kFloats, 0.3F), one);
  Floats polynomial = hn::Zero(kFloats);
  PLAIT_UNROLL
  for (const float coefficient : kCoefficients) {
    polynomial = hn::MulAdd(polynomial, t, hn::Set(kFloats, coefficient));
  }
  const Floats tail = t * polynomial * exponential(x * x * hn::Set(kFloats, -0.5F));
  return x * hn::IfThenElse(x < hn::Zero(kFloats), tail, one - tail);
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
