// Kernels for plain weights that are read too few times to be worth packing.

#include "kernels/tile_kernel.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/plain_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

constexpr int kMaxRows = 4;

// Calls body(std::integral_constant of its rows, its first row) for each tile.
template <typename Body>
HWY_INLINE void for_each_tile(int64_t rows, const Body& body) {
  for (int64_t first = 0; first < rows;) {
    const int64_t left = rows - first;
    const int64_t height = left == 5 || left == 6 ? 3 : HWY_MIN(left, kMaxRows);
    if (height == 1) body(std::integral_constant<int, 1>(), first);
    if (height == 2) body(std::integral_constant<int, 2>(), first);
    if (height == 3) body(std::integral_constant<int, 3>(), first);
    if (height == 4) body(std::integral_constant<int, 4>(), first);
    first += height;
  }
}

HWY_INLINE const float* row_of_x(const PlainBlock& block, int64_t row) {
  return reinterpret_cast<const float*>(block.x + row * block.x_stride);
}

// The lanes run along K, and are summed at the end.
template <typename T, int kRows, int kColumns>
[[gnu::flatten]] void multiply_dots(const PlainBlock& block, int64_t first_row) {
  for (int64_t first = 0; first < block.columns; first += kColumns) {
    const T* rows_of_w[kColumns];
    Floats sums[kRows][kColumns];
    PLAIT_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const int64_t index = HWY_MIN(first + column, block.columns - 1);
      rows_of_w[column] = reinterpret_cast<const T*>(block.weights + index * block.weight_stride);
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row][column] = hn::Zero(kFloats);
    }
    const auto add_products = [&](int64_t k, const auto& keep) HWY_ATTR {
      Floats weights[kColumns];
      PLAIT_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        weights[column] = keep(load_floats(rows_of_w[column] + k));
      }
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        // With one column x is what streams, in rows too short for the hardware to fetch ahead.
        if constexpr (kColumns == 1) {
          __builtin_prefetch(row_of_x(block, first_row + kRows + row) + k);
        }
        const Floats x = keep(load_floats(row_of_x(block, first_row + row) + k));
        PLAIT_UNROLL
        for (int column = 0; column < kColumns; ++column) {
          sums[row][column] = hn::MulAdd(weights[column], x, sums[row][column]);
        }
      }
    };
    int64_t k = 0;
    for (; k + kLanes <= block.depth; k += kLanes) {
      add_products(k, [](Floats all) HWY_ATTR { return all; });
    }
    if (k < block.depth) {
      // The last vector overlaps the one before it.
      const auto is_done = hn::FirstN(kFloats, k + kLanes - block.depth);
      add_products(block.depth - kLanes,
                   [&](Floats all) HWY_ATTR { return hn::IfThenZeroElse(is_done, all); });
    }
    PLAIT_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if (first + column >= block.columns) break;
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        block.sums[(first_row + row) * block.sums_stride + first + column] =
            hn::GetLane(hn::SumOfLanes(kFloats, sums[row][column]));
      }
    }
  }
}

template <typename T>
void multiply_by_dots(const PlainBlock& block) {
  for_each_tile(block.rows, [&](auto rows, int64_t first) HWY_ATTR {
    if (block.columns == 1) return multiply_dots<T, rows, 1>(block, first);
    multiply_dots<T, rows, (rows <= 2 ? 4 : rows == 3 ? 3 : 2)>(block, first);
  });
}

// Adds kDepth runs of weights to the sums, with their values of x in registers. The last vector
// overlaps the one before it, and so has its sums in `edges`.
template <typename T, int kRows, int kDepth>
[[gnu::flatten]] void sweep(const PlainBlock block, int64_t first_row, int64_t k, float* edges) {
  Floats x[kRows][kDepth];
  const T* runs[kDepth];
  PLAIT_UNROLL
  for (int i = 0; i < kDepth; ++i) {
    runs[i] = reinterpret_cast<const T*>(block.weights + (k + i) * block.weight_stride);
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      x[row][i] = hn::Set(kFloats, row_of_x(block, first_row + row)[k + i]);
    }
  }
  const auto add_products = [&](int64_t column, float* place, int64_t stride) HWY_ATTR {
    Floats weights[kDepth];
    PLAIT_UNROLL
    for (int i = 0; i < kDepth; ++i) weights[i] = load_floats(runs[i] + column);
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row, place += stride) {
      Floats sum = load_floats(place);
      PLAIT_UNROLL
      for (int i = 0; i < kDepth; ++i) sum = hn::MulAdd(weights[i], x[row][i], sum);
      store_floats(sum, place);
    }
  };
  float* sums = block.sums + first_row * block.sums_stride;
  // Further along a long run, or else in the next sweep's.
  const int64_t ahead = block.columns * sizeof(T) >= 6 * kKiB ? kKiB : kDepth * block.weight_stride;
  constexpr int kLine = kCacheLine / sizeof(T);
  int64_t column = 0;
  for (; column + kLine <= block.columns; column += kLine) {
    PLAIT_UNROLL
    for (const T* run : runs) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(run + column) + ahead);
    }
    PLAIT_UNROLL
    for (int i = 0; i < kLine; i += kLanes) {
      add_products(column + i, sums + column + i, block.sums_stride);
    }
  }
  for (; column + kLanes <= block.columns; column += kLanes) {
    add_products(column, sums + column, block.sums_stride);
  }
  if (column < block.columns) {
    add_products(block.columns - kLanes, edges + first_row * kLanes, kLanes);
  }
}

// The lanes run along the columns, whose sums wait in the L1 cache, so weights are read in long
// runs.
template <typename T>
void multiply_by_sweeps(const PlainBlock& block) {
  constexpr int64_t kStretch = 24;  // of K, which stays in the cache for a second tile
  float edges[kMostSweptRows * kLanes];
  std::memset(edges, 0, block.rows * kLanes * sizeof(float));
  for (int64_t row = 0; row < block.rows; ++row) {
    std::memset(block.sums + row * block.sums_stride, 0, block.columns * sizeof(float));
  }
  for (int64_t begin = 0; begin < block.depth; begin += kStretch) {
    const int64_t end = HWY_MIN(begin + kStretch, block.depth);
    for_each_tile(block.rows, [&](auto rows, int64_t first) HWY_ATTR {
      constexpr int kDepth = rows == 1 ? 6 : rows == 2 ? 4 : 3;
      int64_t k = begin;
      for (; k + kDepth <= end; k += kDepth) sweep<T, rows, kDepth>(block, first, k, edges);
      for (; k < end; ++k) sweep<T, rows, 1>(block, first, k, edges);
    });
  }
  const int64_t rest = block.columns % kLanes;
  for (int64_t row = 0; row < block.rows; ++row) {
    std::memcpy(block.sums + row * block.sums_stride + block.columns - rest,
                edges + (row + 1) * kLanes - rest, rest * sizeof(float));
  }
}

constexpr TileKernel entry(WeightKind kind, Method method, void (*multiply)(const PlainBlock&)) {
  return {.kind = kind,
          .method = method,
          .atom = "fma",
          .tiles = {.max_rows = kMaxRows, .panels = {0, 1, 1, 1, 1}},
          .multiply_plain = multiply};
}

}  // namespace

std::span<const TileKernel> list_plain_kernels() {
  using enum WeightKind;
  static constexpr TileKernel kKernels[] = {
      entry(float32, Method::dots, multiply_by_dots<float>),
      entry(bfloat16, Method::dots, multiply_by_dots<BFloat16>),
      entry(float16, Method::dots, multiply_by_dots<Float16>),
      entry(float32, Method::sweeps, multiply_by_sweeps<float>),
      entry(bfloat16, Method::sweeps, multiply_by_sweeps<BFloat16>),
      entry(float16, Method::sweeps, multiply_by_sweeps<Float16>)};
  return kKernels;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(list_plain_kernels);

std::span<const TileKernel> plain_kernels() { return HWY_DYNAMIC_DISPATCH(list_plain_kernels)(); }

}  // namespace plait::kernels
#endif
