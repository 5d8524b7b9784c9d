#pragma once

#include "kernels/tile_kernel.h"

// The passes over rows that come before and after the main loop.

namespace plait::kernels {

// Rows of x in the form that a kernel reads, as [block of segments][row][segment].
struct PackedRows {
  std::byte* data = nullptr;
  int64_t block_segments = 0;
  // In bytes.
  int64_t segment_stride = 0;
  int64_t row_stride = 0;
  int64_t block_stride = 0;
  // [segment][row], and then one more for each whole row. Null if nothing needs them.
  RowTerms* terms = nullptr;
  int64_t terms_stride = 0;
};

// Packs `count` rows as rows first_row onwards. Float rows for an integer kernel are quantised
// symmetrically, for each group or else as a whole; a value that is not finite gives a NaN scale.
void pack_rows(const TileKernel& kernel, const WeightFormat& format, const Segments& segments,
               const void* x, DType dtype, int64_t stride, int64_t count, const PackedRows& packed,
               int64_t first_row);

// Turns a quantised product's totals into its fp32 sums, with whichever of these apply:
// (total + integer bias + column's offset * row's sum) * column's scale * row's scale.
void scale_totals(const SumTile& tile, bool are_integers, const Weights& weights, int64_t expert,
                  const int32_t* integer_bias, const RowTerms* whole_rows);

// Quantises a contiguous row of floats symmetrically, with one scale for each `group` values. It
// writes int8 for either integer kind. A value that is not finite gives a NaN scale.
void quantise_row(const void* row, DType dtype, int64_t count, int64_t group, WeightKind kind,
                  bool short_scales, std::byte* quantised, float* scales);

}  // namespace plait::kernels
