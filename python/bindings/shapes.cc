#include "plait/shapes.h"

#include "convert.h"
#include "kernels.h"
#include "layers.h"

namespace plait::python {
namespace {

nb::tuple call_infer_shape(nb::handle op, const nb::args& arrays, nb::handle activation,
                           nb::handle rank, nb::handle size, nb::handle counts,
                           nb::handle send_counts, nb::handle recv_counts, nb::handle grid,
                           bool gather_inner, nb::handle tp_size) {
  std::vector<Dims> shapes;
  for (const nb::handle array : arrays) {
    shapes.push_back(to_dims(nb::getattr(array, "shape", array), "infer_shape", "a shape"));
  }
  const auto numbers = [](nb::handle given, std::string_view argument) {
    return given.is_none() ? std::vector<int64_t>() : to_integers(given, "infer_shape", argument);
  };
  const std::array all_counts{numbers(counts, "counts"), numbers(send_counts, "send_counts"),
                              numbers(recv_counts, "recv_counts")};
  ShapeOptions options{.rank = to_int(rank, "infer_shape", "rank"),
                       .size = to_int(size, "infer_shape", "size"),
                       .counts = all_counts[0],
                       .send_counts = all_counts[1],
                       .recv_counts = all_counts[2],
                       .grid = to_grid(grid, "infer_shape"),
                       .gather_inner = gather_inner,
                       .tp_size = to_int(tp_size, "infer_shape", "tp_size")};
  if (!activation.is_none()) {
    options.activation = to_named(activation, "infer_shape", "activation", parse_activation);
  }
  return to_tuple(infer_shape(to_text(op, "infer_shape", "op"), shapes, options));
}

}  // namespace

void bind_shapes(nb::module_& module) {
  module.def("infer_shape", call_infer_shape, nb::arg("op").none(), nb::arg("shapes"),
             optional_arg("activation"), nb::arg("rank") = 0, nb::arg("size") = 1,
             optional_arg("counts"), optional_arg("send_counts"), optional_arg("recv_counts"),
             optional_arg("grid"), nb::arg("gather_inner") = true, nb::arg("tp_size") = 1,
             "The shape of an operation's result, from its arrays or their shapes.");
}

}  // namespace plait::python
