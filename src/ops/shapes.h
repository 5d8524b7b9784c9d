#pragma once

#include <string_view>

#include "plait/shapes.h"

// The rules for shapes, which the operations and infer_shape share. Each returns the result's
// shape, or throws with the operation's name.

namespace plait {

// With experts, w is [L, N, K].
Dims linear_shape(std::string_view operation, const Dims& x, const Dims& w, Activation activation,
                  bool has_experts);
Dims matmul_shape(std::string_view operation, const Dims& a, const Dims& b);
Dims addr_shape(const Dims& x, const Dims& u, const Dims& v);
// For a collective on an array, or a fused layer.
Dims shape_on_group(std::string_view name, std::span<const Dims> shapes,
                    const ShapeOptions& options);

}  // namespace plait
