#include "kernels/transpose.h"

#include "core/arithmetic.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/transpose.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE void move_elements(const Transposition& t) {
  for (int64_t column = 0; column < t.columns; ++column) {
    for (int64_t row = 0; row < t.rows; ++row) {
      std::memcpy(t.to + column * t.to_stride + row * sizeof(T),
                  t.from + row * t.from_stride + column * sizeof(T), sizeof(T));
    }
  }
}

// In steps of a vector of rows by a cell of columns. At the edges a step overlaps the one before.
template <typename T>
[[gnu::flatten]] void transpose_matrix(const Transposition t) {
  constexpr hn::CappedTag<T, 32 / sizeof(T)> kTag;
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kRows = hn::MaxLanes(kTag);
  constexpr int kColumns = kCellBytes / kSize;
  if (t.rows < kRows || t.columns < kColumns) return move_elements<T>(t);

  // A band of rows fills eight cache lines of each row of the target.
  constexpr int64_t kBand = 8 * kCacheLine / kSize;
  constexpr int64_t kCellsOfLine = kCacheLine / kCellBytes;
  for (int64_t band = 0; band < t.rows; band += kBand) {
    const int64_t end = HWY_MIN(band + kBand, t.rows);
    for (int64_t next = 0; next < t.columns; next += kColumns) {
      const int64_t column = HWY_MIN(next, t.columns - kColumns);
      // The hardware cannot follow so many streams. Each is fetched ahead once for every line.
      for (int64_t row = band + next / kColumns % kCellsOfLine; row < end; row += kCellsOfLine) {
        __builtin_prefetch(t.from + row * t.from_stride + column * kSize + 2 * kCacheLine);
      }
      for (int64_t first = band; first < end; first += kRows) {
        const int64_t row = HWY_MIN(first, t.rows - kRows);
        hn::Vec<decltype(kTag)> columns[kColumns];
        load_transposed(kTag, t.from + row * t.from_stride + column * kSize, t.from_stride,
                        columns);
        PLAIT_UNROLL
        for (int i = 0; i < kColumns; ++i) {
          hn::StoreU(columns[i], kTag,
                     reinterpret_cast<T*>(t.to + (column + i) * t.to_stride) + row);
        }
      }
    }
  }
}

}  // namespace

void transpose_elements(const Transposition& matrices, int64_t size) {
  (size == 1   ? transpose_matrix<uint8_t>
   : size == 2 ? transpose_matrix<uint16_t>
   : size == 4 ? transpose_matrix<uint32_t>
               : transpose_matrix<uint64_t>)(matrices);
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(transpose_elements);

void transpose(const Transposition& matrices, int64_t element_size) {
  HWY_DYNAMIC_DISPATCH(transpose_elements)(matrices, element_size);
}

}  // namespace plait::kernels
#endif
