#pragma once

#include <string_view>

#include "plait/tensor.h"

namespace plait {

// Whether both name the same bytes as the same elements, in the same order.
bool same_elements(const TensorView& a, const TensorView& b);

// False only if they share no byte. Different columns of one matrix are told apart.
bool may_overlap(const TensorView& a, const TensorView& b);

// Throws unless `out` can take a result of this shape and dtype: it is writable, and no two of its
// elements share an address.
void check_output(std::string_view operation, const TensorView& out, const Dims& shape,
                  DType dtype);

}  // namespace plait
