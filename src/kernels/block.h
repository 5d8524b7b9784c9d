#pragma once

#include "kernels/tile_kernel.h"

// The loops over the panels and tiles of one block.

namespace plait::kernels {

// Some rows of x, in the kernel's form, times some segments of some panels. Strides count bytes
// unless typed.
struct Block {
  const std::byte* x;
  int64_t x_stride;
  int64_t rows;
  const RowTerms* terms;  // [segment][row], or null
  int64_t terms_stride;

  const std::byte* weights;  // the first segment of the first panel
  int64_t panels;
  int64_t panel_stride;
  int64_t line_stride;
  Range segments;
  // The weights that will be read after these. Null if nothing is to be fetched ahead.
  const std::byte* next_weights;

  float* sums;
  int64_t sums_stride;
  // Room for kMaxTilePanels panels, for a staged kernel.
  std::byte* decoded;
  int64_t decoded_stride;
};

void multiply_block(const TileKernel& kernel, const WeightFormat& format, const Segments& segments,
                    const Block& block);

// Whether the kernel stages so many rows. No tile may be too short to be fast, and there must be
// enough of them to fetch every line.
constexpr bool can_stage(const TileKernel& kernel, int64_t rows) {
  return kernel.method == Method::staged && rows != kKeepingRows + kMaxTileRows + 1 &&
         rows >= (kernel.parts > 1 ? 2 * kKeepingRows : kDecodedPrefetchLines * kMaxTileRows);
}

}  // namespace plait::kernels
