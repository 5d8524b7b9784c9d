#pragma once

#include <optional>

#include "kernels/tile_kernel.h"

namespace plait::kernels {

// One run of rows times one weight matrix.
struct Problem {
  bool has_integer_sums() const { return x_dtype == DType::int8 || weights->format.quantises_x; }

  const Weights* weights = nullptr;
  DType x_dtype = DType::float32;
  int64_t rows = 0;
  int64_t columns = 0;  // of the product's range
};

struct Platform {
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  int threads = 1;  // that share the problem
};

Platform host_platform(int threads);

inline constexpr int64_t kMostBlockColumns = 4096;

// How a problem is cut. None of it changes a bit of the result. The loops nest as: slabs of rows,
// blocks of columns, blocks of segments, blocks of rows, panels, tiles.
struct Tiling {
  bool operator==(const Tiling&) const = default;

  const TileKernel* kernel = nullptr;
  int64_t slab_rows = 0;  // whose x is packed at once; threads share out slabs and their columns
  int64_t block_columns = 0;
  int64_t block_segments = 0;
  int64_t block_rows = 0;
};

// These depend on the problem alone, because they fix its bits.
inline std::optional<Method> plain_method_for(const Problem& problem) {
  // Up to here, dot products beat a panel that is mostly padding.
  constexpr int64_t kFewColumns = 4;
  const Weights& w = *problem.weights;
  if (w.packed || is_quantised(w.format.kind)) return std::nullopt;

  if (w.depth_stride == w.element_size()) {
    if (w.depth >= 2 * kLeastPlainRun && (problem.rows <= kFewRows || w.columns <= kFewColumns)) {
      return Method::dots;
    }
  } else if (w.column_stride == w.element_size() && problem.rows <= kMostSweptRows && !w.gated &&
             w.columns >= 2 * kLeastPlainRun) {
    return Method::sweeps;
  }
  return std::nullopt;
}
Segments segments_of(const Problem& problem);
bool can_run(const TileKernel& kernel, const Problem& problem);

// The model's choice: for a given kernel, and with the best kernel.
Tiling choose_tiling(const Problem& problem, const Platform& platform, const TileKernel& kernel);
Tiling choose_tiling(const Problem& problem, const Platform& platform);

// Whether an operand is copied into the kernel's order, and not read where it lies.
bool packs_weights(const Problem& problem, const Tiling& tiling);
bool packs_x(const Problem& problem, const Tiling& tiling, int64_t x_stride);

// The time of a problem, counted in multiply-adds, and the threads that are worth waking for it.
double cost_of(const Problem& problem);
int threads_for(double cost, int available);

}  // namespace plait::kernels
