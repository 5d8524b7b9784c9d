#include "convert.h"
#include "core/fail.h"
#include "kernels.h"
#include "linear_arguments.h"
#include "plait/matmul.h"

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

nb::object call_grouped_linear(nb::handle x, nb::handle experts, nb::handle counts, nb::handle ends,
                               nb::handle bias, nb::handle activation, nb::handle residual,
                               nb::handle x_scale, nb::handle out_dtype, nb::handle out) {
  constexpr std::string_view kName = "grouped_linear";
  const Array input(x, kName, "x");
  const WeightArgument weight(experts, kName, "experts");
  const LinearOptionsArgument options({bias, activation, residual, x_scale, out_dtype, out}, input,
                                      kName);
  std::vector<int64_t> count_values;
  std::vector<int64_t> end_values;
  ExpertRows rows;
  // Those that lie on the GPU stay there.
  const auto on_gpu = [&](nb::handle object, std::string_view argument,
                          std::optional<Array>& array) -> const TensorView* {
    if (!input.view().is_on_gpu() || !nb::hasattr(object, "__dlpack__")) return nullptr;
    return array.emplace(object, kName, argument).view().is_on_gpu() ? &array->view() : nullptr;
  };
  std::optional<Array> count_array;
  std::optional<Array> end_array;
  rows.gpu_counts = on_gpu(counts, "counts", count_array);
  rows.gpu_ends = on_gpu(ends, "ends", end_array);
  if (!counts.is_none() && rows.gpu_counts == nullptr) {
    rows.counts = count_values = to_integers(counts, kName, "counts");
  }
  if (!ends.is_none() && rows.gpu_ends == nullptr) {
    rows.ends = end_values = to_integers(ends, kName, "ends");
  }
  const Tensor result = without_gil(
      [&] { return grouped_linear(input.view(), weight.view(), rows, options.options()); });
  return result_or_out(result, input, out);
}

nb::object call_matmul(nb::handle a, nb::handle b, nb::handle out_dtype, nb::handle out) {
  const Array left(a, "matmul", "a");
  const Array right(b, "matmul", "b");
  const auto output = Array::optional(out, "matmul", "out");
  const MatmulOptions options{to_dtype(out_dtype, "matmul", "out_dtype"), view_of(output)};
  if (options.out_dtype && !output) left.check_can_return(*options.out_dtype, "matmul");
  const Tensor result = without_gil([&] { return matmul(left.view(), right.view(), options); });
  return result_or_out(result, left, out);
}

// The matrices of a list. It holds them itself, as the list may change while the GIL is released.
struct Matrices {
  Matrices(nb::handle sequence, std::string_view argument) {
    if (!PyList_Check(sequence.ptr()) && !PyTuple_Check(sequence.ptr())) {
      fail("grouped_matmul: {} must be a list of arrays, not {}", argument,
           Py_TYPE(sequence.ptr())->tp_name);
    }
    objects = nb::tuple(sequence);
    arrays.reserve(objects.size());
    views.reserve(objects.size());
    for (const nb::handle object : objects) {
      views.push_back(arrays.emplace_back(object, "grouped_matmul", argument).view());
    }
  }

  nb::tuple objects;
  std::vector<Array> arrays;
  std::vector<TensorView> views;
};

nb::object call_grouped_matmul(nb::handle list_a, nb::handle list_b, nb::handle out_dtype,
                               nb::handle out) {
  const Matrices a(list_a, "list_a");
  const Matrices b(list_b, "list_b");
  GroupedMatmulOptions options{to_dtype(out_dtype, "grouped_matmul", "out_dtype")};
  std::optional<Matrices> outputs;
  if (!out.is_none()) options.out = outputs.emplace(out, "out").views;
  for (const Array& array : a.arrays) {
    if (options.out_dtype && !outputs) array.check_can_return(*options.out_dtype, "grouped_matmul");
  }
  const std::vector<Tensor> results =
      without_gil([&] { return grouped_matmul(a.views, b.views, options); });
  if (outputs) return nb::borrow(out);
  nb::list wrapped;
  for (size_t i = 0; i < results.size(); ++i) wrapped.append(a.arrays[i].wrap(results[i]));
  return wrapped;
}

Scalar to_scalar(nb::handle object, std::string_view argument) {
  if (PyIndex_Check(object.ptr()) != 0) {
    const int64_t integer = PyLong_AsLongLong(object.ptr());
    if (PyErr_Occurred() == nullptr) return integer;
    PyErr_Clear();
  }
  return to_number(object, "addr", argument);
}

nb::object call_addr(nb::handle x, nb::handle u, nb::handle v, nb::handle beta, nb::handle alpha,
                     nb::handle out) {
  const AddrArguments arguments(x, u, v, beta, alpha, out);
  const Tensor result = without_gil([&] {
    return addr(arguments.x.view(), arguments.u.view(), arguments.v.view(), arguments.options);
  });
  return result_or_out(result, arguments.x, out);
}

}  // namespace

AddrArguments::AddrArguments(nb::handle x, nb::handle u, nb::handle v, nb::handle beta,
                             nb::handle alpha, nb::handle out)
    : x(x, "addr", "x"),
      u(u, "addr", "u"),
      v(v, "addr", "v"),
      out(Array::optional(out, "addr", "out")),
      options{to_scalar(beta, "beta"), to_scalar(alpha, "alpha"), view_of(this->out)} {}

void bind_products(nb::module_& module) {
  module.def("linear", call_linear, nb::arg("x").none(), nb::arg("w").none(), optional_arg("bias"),
             optional_arg("activation"), optional_arg("residual"), optional_arg("x_scale"),
             optional_arg("out_dtype"), optional_arg("out"),
             "activation(x @ w.T + bias) + residual, summed in fp32 and rounded once.");
  module.def("grouped_linear", call_grouped_linear, nb::arg("x").none(), nb::arg("experts").none(),
             optional_arg("counts"), optional_arg("ends"), optional_arg("bias"),
             optional_arg("activation"), optional_arg("residual"), optional_arg("x_scale"),
             optional_arg("out_dtype"), optional_arg("out"),
             "linear, where the first counts[0] rows meet expert 0, and so on.");
  module.def("matmul", call_matmul, nb::arg("a").none(), nb::arg("b").none(),
             optional_arg("out_dtype"), optional_arg("out"),
             "a @ b for matrices with any strides. int8 gives int32.");
  module.def("grouped_matmul", call_grouped_matmul, nb::arg("list_a").none(),
             nb::arg("list_b").none(), optional_arg("out_dtype"), optional_arg("out"),
             "The product of each pair, computed as one job.");
  module.def("addr", call_addr, nb::arg("x").none(), nb::arg("u").none(), nb::arg("v").none(),
             nb::arg("beta").none() = 1, nb::arg("alpha").none() = 1, optional_arg("out"),
             "beta * x + (alpha * u[i]) * v[j], with x broadcast. out may be x.");
}

}  // namespace plait::python
