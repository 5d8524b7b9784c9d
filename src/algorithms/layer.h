#pragma once

#include "algorithms/route.h"

namespace plait {

// Any fused layer: flows that bring rows in, a matmul, and flows that sum the products. Each block
// is cut into `tiles` tiles that go through these steps one behind the other.
Schedule fused_layer(Goal goal, Route route, int tiles);

}  // namespace plait
