#include "kernels.h"

#include "module.h"

namespace plait::python {

void bind_kernels(nb::module_ module) {
  bind_layouts(module);
  bind_weights(module);
  bind_products(module);
  bind_shapes(module);
  bind_catalog(module);
}

}  // namespace plait::python
