#include "module.h"

namespace plait::python {

void bind_kernels(nb::module_ /*module*/) {}

}  // namespace plait::python
