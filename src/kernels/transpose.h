#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::kernels {

inline constexpr int64_t kMostTransposedSize = 8;

// Element [i][j] of `from` becomes element [j][i] of `to`. Strides count bytes.
struct Transposition {
  const std::byte* from;
  int64_t from_stride;
  std::byte* to;
  int64_t to_stride;
  int64_t rows;  // of `from`
  int64_t columns;
};

// For elements of 1, 2, 4 or 8 bytes.
void transpose(const Transposition& matrices, int64_t element_size);

}  // namespace plait::kernels
