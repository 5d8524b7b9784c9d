#include "convert.h"
#include "core/fail.h"
#include "kernels.h"
#include "linear_arguments.h"
#include "plait/reorder.h"

namespace plait::python {
namespace {

// Each axis is a sequence of (extent, stride) pairs.
Layout from_levels(nb::handle shape, nb::handle levels) {
  if (PySequence_Check(levels.ptr()) == 0) {
    fail("Layout: levels must hold a sequence of (extent, stride) pairs for each axis");
  }
  std::vector<Layout::Axis> axes;
  for (const nb::handle axis : levels) {
    const std::vector<int64_t> numbers = to_integers(axis, "Layout", "levels");
    if (numbers.size() % 2 != 0) fail("Layout: each level must be a pair of extent and stride");
    axes.emplace_back();
    for (size_t i = 0; i < numbers.size(); i += 2) {
      axes.back().push_back({numbers[i], numbers[i + 1]});
    }
  }
  return {to_dims(shape, "Layout", "shape"), std::move(axes)};
}

Layout from_name(nb::handle name, nb::handle shape, nb::handle dtype, nb::handle stride,
                 nb::handle block) {
  Layout::Options options{.dtype = to_dtype(dtype, "Layout", "dtype")};
  if (!stride.is_none()) options.stride = to_integer(stride, "Layout", "stride");
  if (!block.is_none()) options.block = to_dims(block, "Layout", "block");
  return Layout::named(to_text(name, "Layout", "name"), to_dims(shape, "Layout", "shape"), options);
}

nb::list levels_of(const Layout& layout) {
  nb::list axes;
  for (const Layout::Axis& axis : layout.axes()) {
    nb::list levels;
    for (const Layout::Level& level : axis) {
      levels.append(nb::make_tuple(level.extent, level.stride));
    }
    axes.append(levels);
  }
  return axes;
}

nb::object call_reorder(nb::handle x, nb::handle src, nb::handle dst, nb::handle out) {
  const Array input(x, "reorder", "x");
  const Layout& source = to_layout(src, "reorder", "src");
  const Layout& destination = to_layout(dst, "reorder", "dst");
  const auto output = Array::optional(out, "reorder", "out");
  const Tensor result =
      without_gil([&] { return reorder(input.view(), source, destination, view_of(output)); });
  return result_or_out(result, input, out);
}

}  // namespace

const Layout& to_layout(nb::handle object, std::string_view operation, std::string_view argument) {
  if (!nb::isinstance<Layout>(object) || !nb::inst_ready(object)) {
    fail("{}: {} must be a plait.Layout, not {:.80}", operation, argument,
         nb::repr(object).c_str());
  }
  return *nb::inst_ptr<Layout>(object);
}

Dims to_dims(nb::handle object, std::string_view operation, std::string_view argument) {
  return Dims(to_integers(object, operation, argument));
}

nb::tuple to_tuple(const Dims& dims) {
  nb::list values;
  for (const int64_t value : dims) values.append(value);
  return nb::tuple(values);
}

void bind_layouts(nb::module_& module) {
  using Self = const Layout&;
  nb::class_<Layout>(module, "Layout", "Where each element of an array lies in a buffer.")
      .def(
          "__init__",
          [](Layout* self, nb::handle shape, nb::handle levels) {
            new (self) Layout(from_levels(shape, levels));
          },
          nb::arg("shape").none(), nb::arg("levels").none(),
          "levels has, for each axis, its (extent, stride) pairs, outermost first.")
      .def_static("named", from_name, nb::arg("name").none(), nb::arg("shape").none(),
                  optional_arg("dtype"), optional_arg("stride"), optional_arg("block"),
                  "vector, row_major, column_major, zN, zZ, nZ, nN, padded_row_major, "
                  "padded_column_major, NDC1HWC0 or KDC1KHKWN1N0C0.")
      .def_prop_ro("shape", [](Self layout) { return to_tuple(layout.shape()); })
      .def_prop_ro("levels", levels_of)
      .def_prop_ro("size", &Layout::size)
      .def(
          "offset",
          [](Self layout, nb::handle index) {
            return layout.offset(to_dims(index, "Layout", "index"));
          },
          nb::arg("index").none())
      .def(
          "__eq__", [](Self a, Self b) { return a == b; }, nb::is_operator())
      .def("__repr__", [](Self layout) {
        return nb::str("Layout({}, {})").format(to_tuple(layout.shape()), levels_of(layout));
      });
  module.def("reorder", call_reorder, nb::arg("x").none(), nb::arg("src").none(),
             nb::arg("dst").none(), optional_arg("out"),
             "Copy a buffer from one layout to another. The result is 1-D.");
}

}  // namespace plait::python
