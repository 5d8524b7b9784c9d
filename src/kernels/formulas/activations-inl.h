// The activation functions.
//
// Each CPU target and the GPU include this in a namespace of their own, so it has no guard.
// PLAIT_FORMULA marks a function for that target. It supplies Floats, a vector or one number,
// with splat, magnitude_of, mul_add, if_negative and exponential.

PLAIT_FORMULA Floats times_sigmoid(Floats x, Floats argument) {
  return x / (splat(1.0F) + exponential(splat(0) - argument));
}

// Keeps NaN, which Max need not.
PLAIT_FORMULA Floats relu(Floats x) { return if_negative(x, splat(0), x); }

PLAIT_FORMULA Floats silu(Floats x) { return times_sigmoid(x, x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2/pi) * (x + 0.044715 x^3).
PLAIT_FORMULA Floats gelu_tanh(Floats x) {
  constexpr float kLinear = 1.5957691216F;
  const Floats slope = mul_add(x * x, splat(kLinear * 0.044715F), splat(kLinear));
  return times_sigmoid(x, x * slope);
}

// The normal distribution's tail beyond z is t * P(t) * exp(-z^2 / 2), with t = 1 / (1 + 0.3 z).
// P is a least-squares fit on [0, 13]. Unlike 1 + erf, it stays accurate for negative x.
PLAIT_FORMULA Floats gelu(Floats x) {
  const Floats one = splat(1.0F);
  const Floats t = one / mul_add(magnitude_of(x), splat(0.3F), one);
  // In pairs of terms, which halves the chain.
  Floats polynomial = mul_add(splat(0.0373438144F), t, splat(-0.16409175F));
  polynomial = mul_add(polynomial, t * t, mul_add(splat(0.218116575F), t, splat(-0.0644206601F)));
  polynomial = mul_add(polynomial, t * t, mul_add(splat(0.134200528F), t, splat(0.0982149019F)));
  polynomial = mul_add(polynomial, t * t, mul_add(splat(0.121024979F), t, splat(0.119611658F)));
  const Floats tail = t * polynomial * exponential(x * x * splat(-0.5F));
  return x * if_negative(x, tail, one - tail);
}
