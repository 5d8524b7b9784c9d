#pragma once

#include "kernels/weights.h"

namespace plait::kernels {

// Writes the lines that hold these panels of one expert of plain weights, over this range of K.
// What lies past the matrix or the range is zero.
void pack_lines(const Weights& plain, int64_t expert, Range panels, Range depth, std::byte* lines,
                int64_t panel_stride);

// Element [i][j] of a matrix of 32-bit words becomes element [j][i]. Strides count bytes.
void transpose_words(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                     int64_t rows, int64_t columns);

}  // namespace plait::kernels
