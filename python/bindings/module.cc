#include "module.h"

#include "plait/error.h"

NB_MODULE(_core, module) {
  using namespace plait::python;
  const nb::exception<plait::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "plait";
  error.attr("__doc__") = "Every failure that Plait reports.";
  module.attr("__version__") = PLAIT_VERSION;
  // Groups and weights often live in globals until exit, and that is no leak.
  nb::set_leak_warnings(false);

  bind_threads(module);
  bind_kernels(module.def_submodule("kernels"));
  bind_schedules(module.def_submodule("schedules"));
  bind_groups(module.def_submodule("groups"));
  bind_torch_support(module.def_submodule("torch_support"));
}
