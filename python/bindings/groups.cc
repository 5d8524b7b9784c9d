#include "module.h"

namespace plait::python {

void bind_groups(nb::module_ /*module*/) {}

}  // namespace plait::python
