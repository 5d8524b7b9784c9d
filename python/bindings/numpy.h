#pragma once

#include <nanobind/nanobind.h>

#include "plait/tensor.h"

// NumPy through its C interface, which costs a call tens of nanoseconds. Plait does not import
// NumPy until it has to return an array.

namespace plait::python {

namespace nb = nanobind;

// Whether it is a NumPy array or scalar.
bool is_numpy(nb::handle object);

// Misaligned or byte-swapped elements are copied into `keep_alive`, and that view is read-only.
TensorView view_numpy(nb::handle object, nb::object& keep_alive);

// bfloat16 and the 8-bit floats count once the program has imported ml_dtypes.
bool numpy_has(DType dtype);

nb::object to_numpy(const Tensor& tensor);

}  // namespace plait::python
