#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "core/fail.h"
#include "dlpack.h"
#include "group.h"
#include "module.h"
#include "numpy.h"
#include "plait/support.h"

namespace plait::python {
namespace {

using namespace nb::literals;

std::optional<Group> split(const Group& group, nb::handle given) {
  const int64_t color = converted(
      group, "split", [&] { return given.is_none() ? -1 : to_integer(given, "split", "color"); });
  return without_gil([&] { return group.split(color); });
}

nb::object empty(const Group& group, nb::handle given_shape, nb::handle given_dtype) {
  const bool is_torch = is_torch_dtype(given_dtype);
  const TensorView like = converted(group, "empty", [&] {
    const DType dtype = to_dtype(given_dtype, "empty", "dtype").value_or(DType::float32);
    if (!is_torch && !numpy_has(dtype)) {
      fail("empty: NumPy has no {0}; pass torch.{0}, or import ml_dtypes", name_of(dtype));
    }
    const bool is_one_number = PySequence_Check(given_shape.ptr()) == 0;
    return TensorView(nullptr, dtype,
                      is_one_number ? Dims{to_integer(given_shape, "empty", "shape")}
                                    : Dims(to_integers(given_shape, "empty", "shape")));
  });
  const Tensor tensor = without_gil([&] { return group.empty(like.shape, like.dtype); });
  return is_torch ? to_torch(tensor) : to_numpy(tensor);
}

}  // namespace

void bind_groups(nb::module_ module) {
  nb::class_<Group> group(module, "Group", "One rank's handle to its group.",
                          nb::is_weak_referenceable());
  group.def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("hosts", &Group::hosts, "A number for each rank's host.")
      .def_prop_ro("proof_count", &Group::proof_count, "How many schedules this rank has proved.")
      .def("split", split, "color"_a.none(),
           "The group of the ranks that pass this color. None or a negative one joins no group.")
      .def("empty", empty, "shape"_a.none(), optional_arg("dtype"),
           "An array that peers can read in place: a torch tensor for torch's dtype, else NumPy's.")
      .def("explain", &Group::explain, "The algorithm of the last call, and why it was chosen.")
      .def(
          "refuse", [](const Group& self, const std::string& message) { self.refuse(message); },
          "message"_a, nb::call_guard<nb::gil_scoped_release>(),
          "Stand for a call whose arguments were bad: every rank raises the message.")
      .def("close", &Group::close, nb::call_guard<nb::gil_scoped_release>(), "Leave the group.")
      .def("__repr__", [](const Group& self) {
        return fmt::format("<plait.Group: rank {} of {}>", self.rank(), self.size());
      });
  bind_collectives(group);
  bind_layers(group);
  bind_plans(module, group);
  bind_sharding(module, group);
  bind_launch(module);
  module.def("support_table", support_table, "The dtypes that each operation takes, in Markdown.");
}

}  // namespace plait::python
