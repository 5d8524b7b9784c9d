#include "plait/shapes.h"

#include "convert.h"
#include "kernels.h"

namespace plait::python {
namespace {

nb::tuple call_infer_shape(nb::handle op, const nb::args& arrays, nb::handle activation) {
  std::vector<Dims> shapes;
  for (const nb::handle array : arrays) {
    shapes.push_back(to_dims(nb::getattr(array, "shape", array), "infer_shape", "a shape"));
  }
  ShapeOptions options;
  if (!activation.is_none()) {
    options.activation = parse_activation(to_text(activation, "infer_shape", "activation"));
  }
  return to_tuple(infer_shape(to_text(op, "infer_shape", "op"), shapes, options));
}

}  // namespace

void bind_shapes(nb::module_& module) {
  module.def("infer_shape", call_infer_shape, nb::arg("op").none(), nb::arg("shapes"),
             optional_arg("activation"),
             "The shape of an operation's result, from its arrays or their shapes.");
}

}  // namespace plait::python
