#pragma once

#include <nanobind/nanobind.h>

#include "array.h"
#include "plait/addr.h"
#include "plait/layout.h"

namespace plait::python {

namespace nb = nanobind;

// The parts of plait._core.kernels.
void bind_layouts(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_products(nb::module_& module);
void bind_shapes(nb::module_& module);
void bind_catalog(nb::module_& module);

struct AddrArguments {
  AddrArguments(nb::handle x, nb::handle u, nb::handle v, nb::handle beta, nb::handle alpha,
                nb::handle out);

  Array x, u, v;
  std::optional<Array> out;
  AddrOptions options;
};

// Good while the object lives.
const Layout& to_layout(nb::handle object, std::string_view operation, std::string_view argument);
Dims to_dims(nb::handle object, std::string_view operation, std::string_view argument);
nb::tuple to_tuple(const Dims& dims);

inline nb::str to_str(std::string_view text) { return nb::str(text.data(), text.size()); }

}  // namespace plait::python
