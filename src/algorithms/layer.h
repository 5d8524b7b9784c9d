#pragma once

#include "algorithms/route.h"

namespace plait {

// Any fused layer: flows that bring rows in, a matmul, and flows that sum the products. Each block
// is cut into `tiles` tiles that go through these steps one behind the other.
// With `whole_tiles` a tile is one matmul; otherwise what stays within the host is kept for one of
// its own.
Schedule fused_layer(Goal goal, Route route, int tiles, bool whole_tiles = false);

}  // namespace plait
