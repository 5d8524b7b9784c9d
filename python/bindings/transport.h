#pragma once

#include <nanobind/nanobind.h>

#include "plait/transport.h"

namespace plait::python {

// A Python object as a Transport; docs/extending.md says what it must have.
std::shared_ptr<Transport> to_transport(nanobind::handle object);

// The transport on sockets, which the PyTorch backend uses.
void bind_tcp(nanobind::module_& module);

}  // namespace plait::python
