#pragma once

#include "ops/parts.h"
#include "ops/routing.h"
#include "plait/layer_options.h"

namespace plait {

// The sizes on one rank of a fused layer.
struct LayerSizes {
  int64_t rows = 0;     // of x
  int64_t depth = 0;    // K
  int64_t columns = 0;  // N
  int64_t experts = 1;
};

struct LayerShape {
  int64_t result_rows = 0;
  // The largest on any rank that puts them in its window; 0 if none does.
  int64_t window_depth = 0;
  int64_t window_columns = 0;
};

// Throws for an option that the layer has no use for, or a grid or team that does not fit the
// group. Returns the team's size.
int check_layer_options(Operation operation, int ranks, const LayerOptions& options);

// Sets the extents' blocks and the header's sizes. A layer that gathers has to `exchange` its
// sizes, under that header.
LayerShape divide_layer(Operation operation, const Seat& seat, const LayerSizes& own,
                        const LayerOptions& options, Extents& extents, Routing& routing,
                        Header& header, ExchangeWords exchange);

}  // namespace plait
