#include "linear_arguments.h"

#include "convert.h"
#include "core/fail.h"

namespace plait::python {

ArrayOrNumber::ArrayOrNumber(nb::handle object, std::string_view operation,
                             std::string_view argument) {
  if (object.is_none()) return;
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) {
    number_ = to_number(object, operation, argument);
  } else {
    array_.emplace(object, operation, argument);
  }
}

std::optional<TensorView> ArrayOrNumber::view() const {
  return number_ ? TensorView(&*number_, {}) : view_of(array_);
}

WeightArgument::WeightArgument(nb::handle object, std::string_view operation,
                               std::string_view argument) {
  static const nb::handle packed_type = nb::type<PackedWeight>();
  if (object.type().is(packed_type) && nb::inst_ready(object)) {
    packed_ = nb::inst_ptr<PackedWeight>(object);
  } else {
    plain_.emplace(object, operation, argument);
  }
}

LinearOptionsArgument::LinearOptionsArgument(const LinearKeywords& keywords, const Array& x,
                                             std::string_view operation)
    : bias_(Array::optional(keywords.bias, operation, "bias")),
      residual_(Array::optional(keywords.residual, operation, "residual")),
      out_(Array::optional(keywords.out, operation, "out")),
      x_scale_(keywords.x_scale, operation, "x_scale"),
      options_{.bias = view_of(bias_),
               .residual = view_of(residual_),
               .x_scale = x_scale_.view(),
               .out_dtype = to_dtype(keywords.out_dtype, operation, "out_dtype"),
               .out = view_of(out_)} {
  if (!keywords.activation.is_none()) {
    options_.activation = to_named(keywords.activation, operation, "activation", parse_activation);
  }
  if (options_.out_dtype && !out_) x.check_can_return(*options_.out_dtype, operation);
}

}  // namespace plait::python
