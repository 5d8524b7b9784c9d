#pragma once

#include <nanobind/nanobind.h>

#include "plait/tensor.h"

// Torch tensors and other DLPack producers. Nothing here links against PyTorch.

namespace plait::python {

namespace nb = nanobind;

// The view is good while both `object` and `keep_alive` live.
TensorView view_dlpack(nb::handle object, nb::object& keep_alive);

// The tensor as an array of the library that `like` belongs to. Where `like` does not say how to
// make one, that is NumPy, or on a GPU the package that defines its type.
nb::object to_dlpack_kind(const Tensor& tensor, nb::handle like);

// Whether it is torch's dtype object, such as torch.bfloat16.
bool is_torch_dtype(nb::handle object);

nb::object to_torch(const Tensor& tensor);

}  // namespace plait::python
