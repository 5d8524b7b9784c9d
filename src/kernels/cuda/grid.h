#pragma once

#include <algorithm>
#include <bit>

#include "core/arithmetic.h"
#include "kernels/cuda/job_code.h"

// Which thread takes which part of a job. The simulator runs the same threads one after another.

namespace plait::cuda {

inline constexpr int kBlockThreads = 256;

struct Grid {
  // Of a block. Neighbours in x take neighbouring columns.
  int threads_x = 1;
  int threads_y = 1;
  int64_t blocks_x = 1;
  int64_t blocks_y = 1;
};

template <typename Job>
Grid grid_of(const Job& job) {
  constexpr int64_t kWarp = 32;
  constexpr int64_t kMaxBlocksY = 65535;
  const auto block_for = [](int64_t runs, int64_t most) {
    const auto x = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min(runs, most))));
    return Grid{x, kBlockThreads / x};
  };
  if constexpr (Fold<Job>) {
    // A segment's threads are part of one warp, and so can pass values without shared memory.
    Grid grid = block_for(ceil_div(job.length, kRun), kWarp);
    grid.blocks_x = ceil_div(job.segments, grid.threads_y);
    return grid;
  } else {
    const int64_t runs = ceil_div(job.columns, Job::kColumns);
    Grid grid = block_for(runs, kBlockThreads);
    grid.blocks_x = ceil_div(runs, grid.threads_x);
    grid.blocks_y = std::min(ceil_div(job.rows, Job::kRows * grid.threads_y), kMaxBlocksY);
    return grid;
  }
}

// Thread (x, y) of all in the grid, of which there are `height` along y.
template <typename Job>
PLAIT_FORMULA void run_thread(const Job& job, int64_t x, int64_t y, int64_t height) {
  if (x * Job::kColumns >= job.columns) return;
  for (; y * Job::kRows < job.rows; y += height) run(job, y * Job::kRows, x * Job::kColumns);
}

// The two halves of a fold, for one of the `lanes` threads that share a segment. Between them the
// lanes merge their totals.
template <Fold Job>
PLAIT_FORMULA float measure_lane(const Job& job, int64_t segment, int lane, int lanes) {
  float total = 0;
  for (int64_t at = lane * kRun; at < job.length && segment < job.segments; at += lanes * kRun) {
    total = merge(job, total, measure(job, segment, at));
  }
  return total;
}

template <Fold Job>
PLAIT_FORMULA void finish_lane(const Job& job, int64_t segment, int lane, int lanes, float total) {
  for (int64_t at = lane * kRun; at < job.length && segment < job.segments; at += lanes * kRun) {
    finish(job, segment, at, total);
  }
}

}  // namespace plait::cuda
