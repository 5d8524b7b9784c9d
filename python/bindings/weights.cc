#include "convert.h"
#include "core/fail.h"
#include "kernels.h"
#include "linear_arguments.h"
#include "numpy.h"

namespace plait::python {
namespace {

std::optional<int64_t> to_group_size(nb::handle object, std::string_view operation) {
  if (object.is_none()) return std::nullopt;
  return to_integer(object, operation, "group_size");
}

PackedWeight call_pack(nb::handle weight, nb::handle gated, nb::handle layout, nb::handle scale,
                       nb::handle offset, nb::handle group_size, nb::handle bits,
                       nb::handle activations) {
  const Array array(weight, "pack", "weight");
  const ArrayOrNumber scales(scale, "pack", "scale");
  const ArrayOrNumber offsets(offset, "pack", "offset");
  PackOptions options{.gated = to_integer(gated, "pack", "gated") != 0,
                      .scale = scales.view(),
                      .offset = offsets.view(),
                      .group_size = to_group_size(group_size, "pack"),
                      .bits = to_int(bits, "pack", "bits"),
                      .activations = to_dtype(activations, "pack", "activations")};
  if (!layout.is_none()) options.layout = to_layout(layout, "pack", "layout");
  return without_gil([&] { return pack(array.view(), options); });
}

PackedWeight call_quantize(nb::handle weight, nb::handle kind, nb::handle group_size,
                           nb::handle activations, nb::handle gated) {
  const Array array(weight, "quantize", "weight");
  const std::string_view name = to_text(kind, "quantize", "kind");
  if (name != "int8" && name != "int4" && name != "fp8") {
    fail("quantize: kind must be int8, int4 or fp8, not '{}'", name);
  }
  const QuantizeOptions options{.group_size = to_group_size(group_size, "quantize"),
                                .activations = to_dtype(activations, "quantize", "activations"),
                                .gated = to_integer(gated, "quantize", "gated") != 0};
  return without_gil([&] { return quantize(array.view(), parse_weight_kind(name), options); });
}

nb::str describe(const PackedWeight& w) {
  std::string text = fmt::format("PackedWeight({}, {}", to_string(w.shape()), name_of(w.kind()));
  if (const auto size = w.group_size()) text += fmt::format(", group_size={}", *size);
  if (w.activations()) text += ", activations=int8";
  return to_str(text + (w.gated() ? ", gated)" : ")"));
}

}  // namespace

void bind_weights(nb::module_& module) {
  using Self = const PackedWeight&;
  nb::class_<PackedWeight>(module, "PackedWeight",
                           "A weight in the order that the kernels read it.")
      .def_prop_ro("shape", [](Self w) { return to_tuple(w.shape()); })
      .def_prop_ro("kind", [](Self w) { return to_str(name_of(w.kind())); })
      .def_prop_ro("group_size",
                   [](Self w) {
                     const auto size = w.group_size();
                     return size ? nb::cast(*size) : nb::none();
                   })
      .def_prop_ro("activations",
                   [](Self w) { return w.activations() ? nb::cast("int8") : nb::none(); })
      .def_prop_ro("gated", &PackedWeight::gated)
      .def_prop_ro("nbytes", &PackedWeight::bytes)
      .def(
          "dequantize",
          [](Self w) { return to_numpy(without_gil([&] { return w.dequantize(); })); },
          "The float32 NumPy array that the weight stands for.")
      // It never changes, so a copy of a model may share it.
      .def("__copy__", [](Self w) { return w; })
      .def("__deepcopy__", [](Self w, nb::handle) { return w; })
      .def("__repr__", describe);
  module.def("pack", call_pack, nb::arg("weight").none(), nb::arg("gated").none() = false,
             optional_arg("layout"), optional_arg("scale"), optional_arg("offset"),
             optional_arg("group_size"), nb::arg("bits").none() = 8, optional_arg("activations"),
             "Pack a weight of shape [N, K] or [L, N, K]. An int8 or fp8 one stands for "
             "(weight + offset) * scale.");
  module.def("quantize", call_quantize, nb::arg("weight").none(), nb::arg("kind").none(),
             optional_arg("group_size"), optional_arg("activations"),
             nb::arg("gated").none() = false,
             "Quantise a float weight symmetrically to 'int8', 'int4' or 'fp8', and pack it.");
}

}  // namespace plait::python
