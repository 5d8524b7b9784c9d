#pragma once

#include <span>
#include <string_view>

#include "plait/activation.h"
#include "plait/tensor.h"

namespace plait {

struct ShapeOptions {
  Activation activation = Activation::none;
};

// The shape of an operation's result, from those of its arrays in the order that it takes them. It
// throws for shapes that the operation would refuse. For grouped_matmul, give one pair.
Dims infer_shape(std::string_view operation, std::span<const Dims> shapes,
                 const ShapeOptions& options = {});

}  // namespace plait
