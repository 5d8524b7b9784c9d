// One step of a reduction, on numbers of one type.
//
// Each CPU target and the GPU include this in a namespace of their own, so it has no guard.
// PLAIT_FORMULA marks a function for that target.

template <typename T>
struct Complex {
  T real;
  T imaginary;
};

template <ReduceOp kOp, typename T>
PLAIT_FORMULA T combine_exact(T a, T b) {
  if constexpr (std::is_class_v<T>) {
    return {a.real * b.real - a.imaginary * b.imaginary,
            a.real * b.imaginary + a.imaginary * b.real};
  } else if constexpr (kOp == ReduceOp::sum) {
    return a + b;
  } else if constexpr (kOp == ReduceOp::prod) {
    return 1U * a * b;  // two uint16s would be multiplied as ints, and overflow
  } else if constexpr (kOp == ReduceOp::min || kOp == ReduceOp::max) {
    const T better = (kOp == ReduceOp::min ? b < a : b > a) ? b : a;
    if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(b) ? b : better;
    return better;
  } else if constexpr (kOp == ReduceOp::bit_and) {
    return a & b;
  } else {
    return kOp == ReduceOp::bit_or ? a | b : a ^ b;
  }
}
