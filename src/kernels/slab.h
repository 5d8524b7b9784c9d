#pragma once

#include "kernels/product.h"
#include "kernels/tiling.h"

namespace plait::kernels {

// What one thread multiplies at a time: some rows of a run, by some of the product's columns.
struct Slab {
  const Product& product;
  std::span<const RowBlock> run;  // the blocks of one expert
  const Problem& problem;
  const Tiling& tiling;
  Range rows;
  Range columns;
};

// In a workspace that the calling thread keeps.
void multiply_slab(const Slab& slab);

// The most bytes of workspace that a thread needs.
int64_t workspace_size(const Problem& problem, const Tiling& tiling);

}  // namespace plait::kernels
