#include "kernels/tile_kernel.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dot_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

// Plain weights that are used once are not worth transposing. Here the lanes run along K instead,
// and are summed at the end.
template <typename T, int kRows>
[[gnu::flatten]] void multiply_dots(const Dots& dots) {
  constexpr int kColumns = kRows <= 2 ? 4 : kRows == 3 ? 3 : 2;
  for (int64_t first = 0; first < dots.columns; first += kColumns) {
    const T* rows_of_w[kColumns];
    Floats sums[kRows][kColumns];
    PLAIT_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      const int64_t index = HWY_MIN(first + column, dots.columns - 1);
      rows_of_w[column] = reinterpret_cast<const T*>(dots.weights + index * dots.column_stride);
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) sums[row][column] = hn::Zero(kFloats);
    }
    for_each_vector(dots.depth, [&](int64_t k, auto... rest) HWY_ATTR {
      Floats weights[kColumns];
      PLAIT_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        weights[column] = load_floats(rows_of_w[column] + k, rest...);
      }
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto* values = reinterpret_cast<const float*>(dots.x + row * dots.x_stride);
        const Floats x = load_floats(values + k, rest...);
        PLAIT_UNROLL
        for (int column = 0; column < kColumns; ++column) {
          sums[row][column] = hn::MulAdd(weights[column], x, sums[row][column]);
        }
      }
    });
    PLAIT_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if (first + column >= dots.columns) break;
      PLAIT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        dots.sums[row * dots.sums_stride + first + column] =
            hn::GetLane(hn::SumOfLanes(kFloats, sums[row][column]));
      }
    }
  }
}

template <typename T>
constexpr TileKernel dots_of(WeightKind kind) {
  return {.kind = kind,
          .method = Method::dots,
          .atom = "fma",
          .tiles = {.max_rows = 4, .panels = {0, 1, 1, 1, 1}},
          .multiply_dots = {nullptr, multiply_dots<T, 1>, multiply_dots<T, 2>, multiply_dots<T, 3>,
                            multiply_dots<T, 4>}};
}

}  // namespace

std::span<const TileKernel> list_dot_kernels() {
  static constexpr TileKernel kKernels[] = {dots_of<float>(WeightKind::float32),
                                            dots_of<BFloat16>(WeightKind::bfloat16),
                                            dots_of<Float16>(WeightKind::float16)};
  return kKernels;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(list_dot_kernels);

std::span<const TileKernel> dot_kernels() { return HWY_DYNAMIC_DISPATCH(list_dot_kernels)(); }

}  // namespace plait::kernels
#endif
