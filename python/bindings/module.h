#pragma once

#include <nanobind/nanobind.h>

namespace plait::python {

namespace nb = nanobind;

// Each fills one part of plait._core.
void bind_threads(nb::module_& module);
void bind_kernels(nb::module_ module);
void bind_schedules(nb::module_ module);
void bind_groups(nb::module_ module);
void bind_torch_support(nb::module_ module);

}  // namespace plait::python
