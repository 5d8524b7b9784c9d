#pragma once

#include "kernels/weights.h"

namespace plait::kernels {

// Writes the lines that hold these panels of one expert of plain weights, over this range of K.
// What lies past the matrix or the range is zero.
void pack_lines(const Weights& plain, int64_t expert, Range panels, Range depth, std::byte* lines,
                int64_t panel_stride);

}  // namespace plait::kernels
