#pragma once

#include <array>
#include <span>
#include <string_view>

#include "plait/activation.h"
#include "plait/tensor.h"

namespace plait {

struct ShapeOptions {
  Activation activation = Activation::none;

  // For an operation on a group: whose result it is. A rooted one takes that rank to be the root.
  int rank = 0;
  int size = 1;
  // As the operation takes them. For a layer that gathers, `counts` may give every rank's rows.
  std::span<const int64_t> counts;
  std::span<const int64_t> send_counts;
  std::span<const int64_t> recv_counts;
  std::array<int, 2> grid{};
  bool gather_inner = true;
  int tp_size = 1;
};

// The shape of an operation's result, from those of its arrays in the order that it takes them. It
// throws for shapes that the operation would refuse. For grouped_matmul, give one pair.
Dims infer_shape(std::string_view operation, std::span<const Dims> shapes,
                 const ShapeOptions& options = {});

}  // namespace plait
