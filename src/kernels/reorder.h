#pragma once

#include "plait/layout.h"
#include "plait/tensor.h"

namespace plait::kernels {

// Both copy every element of one array to another of the same shape, with one loop, and allocate
// nothing. A large one is spread over the calling rank's threads. The arrays must not overlap. Two
// views may also be on one GPU.
void reorder(const void* from, const Layout& source, void* to, const Layout& destination,
             int64_t element_size);
void reorder(const TensorView& from, const TensorView& to);

}  // namespace plait::kernels
