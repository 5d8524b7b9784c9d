#pragma once

#include "kernels/product.h"

// Products of small, plain fp32 matrices, which take less time than choosing a tiling would. Their
// bits are those that the main loop gives.

namespace plait::kernels {

// Whether each is such a product with no epilogue, and all together are not worth a second thread.
bool are_small(std::span<const Product> products);

void multiply_small(const Product& product);

inline constexpr int kLeastSmallColumns = 8;

// out = a b, all with contiguous rows. Strides count elements.
struct SmallMatrices {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  float* out;
  int64_t out_stride;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};
void multiply_small(const SmallMatrices& matrices);

}  // namespace plait::kernels
