// Loads that transpose.

#if defined(PLAIT_KERNELS_CPU_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_TRANSPOSE_INL_H_
#undef PLAIT_KERNELS_CPU_TRANSPOSE_INL_H_
#else
#define PLAIT_KERNELS_CPU_TRANSPOSE_INL_H_
#endif

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

// Shuffles are cheap only within so many bytes of a vector.
inline constexpr int kCellBytes = 16;

#if HWY_TARGET != HWY_SCALAR
// A cell from each of several places, `stride` apart.
template <typename D>
HWY_INLINE hn::Vec<D> load_cells(D tag, const std::byte* from, [[maybe_unused]] int64_t stride) {
  constexpr int kCells = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / kCellBytes;
  if constexpr (kCells == 1) {
    return hn::BitCast(tag,
                       hn::LoadU(hn::Full128<uint8_t>(), reinterpret_cast<const uint8_t*>(from)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_cells(half, from + kCells / 2 * stride, stride),
                       load_cells(half, from, stride));
  }
}
#endif

// Reads a cell from as many rows as a vector has lanes, and gives a vector for each column.
template <typename D, int kColumns>
HWY_INLINE void load_transposed([[maybe_unused]] D tag, const std::byte* from,
                                [[maybe_unused]] int64_t stride, hn::Vec<D> (&columns)[kColumns]) {
  static_assert(kColumns * sizeof(hn::TFromD<D>) == kCellBytes);
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(static_cast<void*>(columns), from, kCellBytes);
#else
  PLAIT_UNROLL
  for (int i = 0; i < kColumns; ++i) {
    columns[i] = load_cells(tag, from + i * stride, kColumns * stride);
  }
  // Each perfect shuffle moves one bit of an element's index from its row to its column.
  PLAIT_UNROLL
  for (int bit = 1; bit < kColumns; bit *= 2) {
    hn::Vec<D> mixed[kColumns];
    PLAIT_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(tag, columns[i], columns[i + kColumns / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(tag, columns[i], columns[i + kColumns / 2]);
    }
    PLAIT_UNROLL
    for (int i = 0; i < kColumns; ++i) columns[i] = mixed[i];
  }
#endif
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
