#include "kernels/small_product.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/small_product.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::CappedTag<float, kLeastSmallColumns> kTag;
constexpr int kWidth = hn::MaxLanes(kTag);

using Vector = hn::Vec<decltype(kTag)>;

template <int kRows, int kVectors, typename Body>
HWY_INLINE void each(Vector (&sums)[kRows][kVectors], const Body& body) {
  PLAIT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    PLAIT_UNROLL
    for (int i = 0; i < kVectors; ++i) body(sums[row][i], row, i);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void sum_segment(const SmallMatrices& m, const float* const (&a)[kRows],
                            const int64_t (&columns)[kVectors], Range depth,
                            Vector (&sums)[kRows][kVectors]) {
  each(sums, [](Vector& sum, int, int) HWY_ATTR { sum = hn::Zero(kTag); });
  const float* b = m.b + depth.begin * m.b_stride;
  for (int64_t k = depth.begin; k < depth.end; ++k, b += m.b_stride) {
    Vector weights[kVectors];
    PLAIT_UNROLL
    for (int i = 0; i < kVectors; ++i) weights[i] = hn::LoadU(kTag, b + columns[i]);
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vector x = hn::Set(kTag, a[row][k]);
      PLAIT_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        sums[row][i] = fused_multiply_add(weights[i], x, sums[row][i]);
      }
      forget_loads();
    }
  }
}

// Some vectors of columns, from `column` on, for all rows. Nothing is padded: at the edges a vector
// or a row is computed twice.
template <int kRows, int kVectors>
HWY_INLINE void multiply_strip(const SmallMatrices& m, int64_t column) {
  int64_t columns[kVectors];
  PLAIT_UNROLL
  for (int i = 0; i < kVectors; ++i) columns[i] = column + i * kWidth;
  columns[kVectors - 1] = HWY_MIN(columns[kVectors - 1], m.columns - kWidth);
  for (int64_t first = 0; first < m.rows; first += kRows) {
    const float* a[kRows];
    PLAIT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      a[row] = m.a + HWY_MIN(first + row, m.rows - 1) * m.a_stride;
    }
    Vector sums[kRows][kVectors];
    HWY_ALIGN float totals[kRows][kVectors][kWidth];
    for (int64_t k = 0;; k += kSegmentDepth) {
      sum_segment(m, a, columns, {k, HWY_MIN(k + kSegmentDepth, m.depth)}, sums);
      if (k != 0) {
        each(sums, [&](Vector& sum, int row, int i)
                       HWY_ATTR { sum = sum + hn::Load(kTag, totals[row][i]); });
      }
      if (k + kSegmentDepth >= m.depth) break;
      each(sums,
           [&](Vector& sum, int row, int i) HWY_ATTR { hn::Store(sum, kTag, totals[row][i]); });
      forget_loads();
    }
    each(sums, [&](Vector& sum, int row, int i) HWY_ATTR {
      hn::StoreU(sum, kTag, m.out + HWY_MIN(first + row, m.rows - 1) * m.out_stride + columns[i]);
    });
  }
}

}  // namespace

[[gnu::flatten]] void multiply_matrices(const SmallMatrices& matrices) {
  const SmallMatrices m = matrices;  // a copy, which no store can alias
  int64_t column = 0;
  for (int64_t vectors = ceil_div(m.columns, kWidth); vectors > 0;) {
    // One vector alone has the most loads for each multiply-add, so four are two and two.
    const int64_t taken = vectors == 4 ? 2 : HWY_MIN(vectors, 3);
    if (taken == 3) {
      multiply_strip<4, 3>(m, column);
    } else if (taken == 1) {
      multiply_strip<8, 1>(m, column);
    } else if (round_up(m.rows, 6) <= round_up(m.rows, 4)) {
      multiply_strip<6, 2>(m, column);
    } else {
      multiply_strip<4, 2>(m, column);
    }
    vectors -= taken;
    column += taken * kWidth;
  }
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(multiply_matrices);

void multiply_small(const SmallMatrices& matrices) {
  HWY_DYNAMIC_DISPATCH(multiply_matrices)(matrices);
}

}  // namespace plait::kernels
#endif
