// One element of addr.
//
// Each CPU target and the GPU include this in a namespace of their own, so it has no guard.
// PLAIT_FORMULA marks a function for that target.

// The formula, for numbers and for vectors. With `constant`, x has been multiplied already.
template <AddrForm kForm, typename Value>
PLAIT_FORMULA Value combine(Value beta, Value x, Value row_factor, Value column_factor) {
  const auto product = static_cast<Value>(row_factor * column_factor);
  if constexpr (kForm == AddrForm::unread) return product;
  return static_cast<Value>((kForm == AddrForm::scaled ? static_cast<Value>(beta * x) : x) +
                            product);
}
