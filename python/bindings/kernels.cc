#include "kernels.h"

#include "convert.h"
#include "linear_arguments.h"
#include "module.h"

namespace plait::python {
namespace {

nb::object call_linear(nb::handle x, nb::handle w, nb::handle bias, nb::handle activation,
                       nb::handle residual, nb::handle x_scale, nb::handle out_dtype,
                       nb::handle out) {
  const Array input(x, "linear", "x");
  const WeightArgument weight(w, "linear");
  const LinearOptionsArgument options({bias, activation, residual, x_scale, out_dtype, out}, input,
                                      "linear");
  const Tensor result =
      without_gil([&] { return linear(input.view(), weight.view(), options.options()); });
  return result_or_out(result, input, out);
}

}  // namespace

void bind_kernels(nb::module_ module) {
  bind_layouts(module);
  bind_weights(module);
  module.def("linear", call_linear, nb::arg("x").none(), nb::arg("w").none(), optional_arg("bias"),
             optional_arg("activation"), optional_arg("residual"), optional_arg("x_scale"),
             optional_arg("out_dtype"), optional_arg("out"),
             "activation(x @ w.T + bias) + residual, summed in fp32 and rounded once.");
}

}  // namespace plait::python
