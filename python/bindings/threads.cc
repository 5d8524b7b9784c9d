#include "plait/threads.h"

#include "convert.h"
#include "module.h"

namespace plait::python {

void bind_threads(nb::module_& module) {
  module.def("num_threads", &num_threads, "The threads that the calling rank's kernels use.");
  module.def(
      "set_num_threads",
      [](nb::handle count) { set_num_threads(to_int(count, "set_num_threads", "count")); },
      nb::arg("count").none(), "Set the threads that the calling rank's kernels use.");
}

}  // namespace plait::python
