#include "kernels/tiling.h"

#include <cstdlib>

#include "core/fail.h"
#include "kernels/block.h"
#include "platform/topology.h"

namespace plait::kernels {
namespace {

// Below this, 16-bit floats are as cheap to decode for each tile as to keep.
constexpr int64_t kStagedFloatRows = 48;
// Of packed x, in each thread.
constexpr int64_t kSlabBytes = 16 * kMiB;
// Rows this far apart share a few sets of the L1 cache.
constexpr int64_t kAliasingStride = kKiB;
constexpr int64_t kSmallOperand = 32 * kKiB;

// The size of equal parts, of at most about `most` and a multiple of `unit`.
int64_t even_part(int64_t count, int64_t most, int64_t unit) {
  return count <= most ? count : round_up(ceil_div(count, ceil_div(count, most)), unit);
}

int64_t slab_rows_for(const Problem& problem, const Platform& platform, int64_t most) {
  int64_t slabs = problem.rows <= most ? 1 : ceil_div(problem.rows, most);
  // Threads that share a slab each pack its x, and threads that share columns each read their
  // weights. The smaller operand is the one to repeat.
  if (platform.threads > 1 &&
      (problem.rows > problem.columns || problem.columns < 4 * kPanelColumns * platform.threads)) {
    slabs = std::min(round_up(slabs, platform.threads), problem.rows);
  }
  return slabs == 1 ? problem.rows : ceil_div(problem.rows, slabs);
}

}  // namespace

Platform host_platform(int threads) {
  static const Platform host{
      .l1_bytes = host_topology().l1_bytes > 0 ? host_topology().l1_bytes : 32 * kKiB,
      .l2_bytes = host_topology().l2_bytes > 0 ? host_topology().l2_bytes : 512 * kKiB};
  return {host.l1_bytes, host.l2_bytes, threads};
}

Segments segments_of(const Problem& problem) {
  const Weights& w = *problem.weights;
  return plain_method_for(problem) ? Segments(w.format, w.depth, w.depth) : w.segments();
}

bool can_run(const TileKernel& kernel, const Problem& problem) {
  const std::optional<Method> plain = plain_method_for(problem);
  return kernel.kind == problem.weights->format.kind &&
         is_integer(kernel.row_form) == problem.has_integer_sums() &&
         (plain ? kernel.method == *plain : !is_plain(kernel.method));
}

Tiling choose_tiling(const Problem& problem, const Platform& platform, const TileKernel& kernel) {
  const Weights& w = *problem.weights;
  const int64_t l2 = std::clamp(platform.l2_bytes, 256 * kKiB, kMiB);
  const int64_t x_size = element_size(kernel.row_form);
  const Segments segments = segments_of(problem);
  Tiling tiling{.kernel = &kernel, .block_columns = 256, .block_segments = segments.count};

  // A block of x, 1 KiB a row, takes 3/8 of the L2 cache. Plain weights are packed anew for each
  // slab, so theirs hold several blocks.
  const int64_t block_rows = l2 * 3 / 8 / kKiB;
  int64_t slab_rows = w.packed ? block_rows : 1024;
  // Their x is read once, so a copy of it should not leave the cache.
  if (is_plain(kernel.method)) slab_rows = problem.x_dtype == DType::float32 ? 240 : 24;
  if (slab_rows * w.depth * x_size > kSlabBytes) {
    slab_rows = std::max<int64_t>(kSlabBytes / (w.depth * x_size), kernel.tiles.max_rows);
  }
  tiling.slab_rows = slab_rows_for(problem, platform, slab_rows);
  tiling.block_rows = even_part(tiling.slab_rows, block_rows, kernel.tiles.max_rows);
  // The longer the streams of a lone tile, the fewer cold starts.
  if (w.packed && tiling.slab_rows <= 3) tiling.block_columns = 2048;
  // Runs are the longer the better, while their sums take half of the L1 cache at most.
  if (kernel.method == Method::sweeps) {
    const int64_t most = std::min(platform.l1_bytes / 2 / (4 * problem.rows), kMostBlockColumns);
    tiling.block_columns =
        std::max(round_up(even_part(problem.columns, most, 1), kWidestTile), kWidestTile);
  }
  if (segments.count == 1) return tiling;

  if (tiling.slab_rows > kernel.tiles.max_rows || !w.packed || kernel.method == Method::staged) {
    // Tiles share a panel's block, which takes half of the L1 cache. Two or three gain more from
    // long streams than they lose by reading it from L2.
    const bool has_few_tiles =
        w.packed && kernel.method == Method::direct && tiling.slab_rows <= 16;
    const int64_t weight_bytes =
        segments.lines * kLineBytes * (kernel.method == Method::staged ? kernel.parts : 1);
    const int64_t in_l1 =
        (has_few_tiles ? 2 * platform.l1_bytes : platform.l1_bytes / 2) / weight_bytes;
    const int64_t in_l2 = l2 * 3 / 8 / (tiling.block_rows * segments.depth * x_size);
    tiling.block_segments = std::clamp<int64_t>(std::min(in_l1, in_l2), 1, segments.count);
  }
  return tiling;
}

Tiling choose_tiling(const Problem& problem, const Platform& platform) {
  const WeightKind kind = problem.weights->format.kind;
  const std::optional<Method> plain = plain_method_for(problem);
  const bool stages = is_quantised(kind) || problem.rows >= kStagedFloatRows;
  const std::span<const TileKernel> kernels = problem.has_integer_sums() ? integer_kernels()
                                              : plain                    ? plain_kernels()
                                                                         : float_kernels();
  const TileKernel* best = nullptr;
  for (const TileKernel& kernel : kernels) {
    if (kernel.kind != kind || (plain && kernel.method != *plain)) continue;
    if (best == nullptr ||
        (stages && can_stage(kernel, problem.rows) && kernel.atom == best->atom)) {
      best = &kernel;
    }
  }
  if (best == nullptr) {
    fail("no kernel multiplies {} x by {}", name_of(problem.x_dtype), name_of(kind));
  }
  return choose_tiling(problem, platform, *best);
}

bool packs_weights(const Problem& problem, const Tiling& tiling) {
  const Weights& w = *problem.weights;
  if (w.packed || is_plain(tiling.kernel->method)) return false;
  // Whole panels of fp32 columns that lie side by side are lines already, only further apart.
  if (w.format.kind != WeightKind::float32 || w.column_stride != 4 || w.gated ||
      w.columns % kPanelColumns != 0) {
    return true;
  }
  const int64_t stride = std::abs(w.depth_stride);
  if (w.depth * stride <= kSmallOperand) return false;
  return stride % (kAliasingStride / 4) == 0 || stride > 2 * kKiB || problem.rows > 128;
}

bool packs_x(const Problem& problem, const Tiling& tiling, int64_t x_stride) {
  const Weights& w = *problem.weights;
  const int64_t line_depth = int64_t{1} << log2_line_depth(w.format.kind);
  if (problem.x_dtype != DType::float32 || is_quantised(w.format.kind) ||
      (w.depth & (line_depth - 1)) != 0) {
    return true;
  }
  if (problem.rows <= 2 || is_plain(tiling.kernel->method)) return false;
  // Each block of x is read once for every panel, and the copy is repaid by the fourth or so.
  if (problem.columns <= 4 * kPanelColumns) return false;
  return x_stride * 4 % (2 * kAliasingStride) == 0 || w.depth > kSegmentDepth;
}

double cost_of(const Problem& problem) {
  const Weights& w = *problem.weights;
  // A core reads a byte from memory in about the time of one multiply-add.
  const int64_t weight_bytes = is_quantised(w.format.kind) ? 1 : w.element_size();
  return static_cast<double>(std::max(problem.rows, weight_bytes) + (w.packed ? 0 : weight_bytes)) *
         static_cast<double>(problem.columns + kPanelColumns) * static_cast<double>(w.depth + 8);
}

int threads_for(double cost, int available) {
  // Four microseconds, which is what it takes to start and join a thread of the pool.
  constexpr double kWorthAThread = 200e3;
  return static_cast<int>(std::clamp(cost / kWorthAThread, 1.0, static_cast<double>(available)));
}

}  // namespace plait::kernels
