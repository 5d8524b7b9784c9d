#include "module.h"

namespace plait::python {

void bind_schedules(nb::module_ /*module*/) {}

}  // namespace plait::python
