#pragma once

#include <optional>

#include "plait/layout.h"
#include "plait/tensor.h"

namespace plait {

// Copies an array from one layout to another of the same shape. x is the buffer: its elements, in
// row-major order, are what `source` counts. The result is a 1-D buffer of destination.size()
// elements, with zeros as padding. `out` may have any shape with that many.
Tensor reorder(const TensorView& x, const Layout& source, const Layout& destination,
               const std::optional<TensorView>& out = std::nullopt);

}  // namespace plait
