#pragma once

#include <nanobind/nanobind.h>

#include "plait/transport.h"

namespace plait::python {

// A Python object as a Transport; docs/running.md says what it must have.
std::shared_ptr<Transport> to_transport(nanobind::handle object);

}  // namespace plait::python
