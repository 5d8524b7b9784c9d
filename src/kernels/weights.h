#pragma once

#include <cstddef>
#include <cstdint>

#include "core/arithmetic.h"
#include "kernels/epilogue.h"
#include "plait/weights.h"

// The packed format, which is the same for every instruction set.
//
// A panel holds 16 columns of the product (rows of w) for all of K, as a run of 64-byte lines. In
// a line each column has one 32-bit word of consecutive elements along K:
//   float32 1;  bfloat16 2;  int8 4, plus 128;  int4 8, plus 8: four low nibbles, then four high.
// Lines of float16 and fp8 are instead [2][16] and [4][16] elements, for the widening loads.
//
// Along K a panel is cut into segments, each padded to whole lines. A kernel sums one segment in
// registers and then adds it to the running total, so segments fix a result's bits. A quantisation
// group is one segment, and begins with its 16 scales and then its 16 offsets, if any.

namespace plait::kernels {

inline constexpr int64_t kLineBytes = 64;
// Of weights that have no groups.
inline constexpr int64_t kSegmentDepth = 256;

constexpr bool is_quantised(WeightKind kind) { return kind >= WeightKind::int8; }
constexpr bool is_integer(WeightKind kind) {
  return kind == WeightKind::int8 || kind == WeightKind::int4;
}

// The elements of one column in a line are 1 << this.
constexpr int log2_line_depth(WeightKind kind) {
  return kind == WeightKind::float32 ? 0
         : !is_quantised(kind)       ? 1
         : kind == WeightKind::int4  ? 3
                                     : 2;
}

// The dtype of the plain array that a weight of this kind is packed from.
constexpr DType plain_dtype(WeightKind kind) {
  constexpr DType kDTypes[] = {DType::float32, DType::bfloat16, DType::float16,
                               DType::int8,    DType::int8,     DType::float8_e4m3};
  return kDTypes[static_cast<int>(kind)];
}

struct WeightFormat {
  int64_t scale_bytes() const {
    return group_size == 0 ? 0 : kPanelColumns * (short_scales ? 2 : 4);
  }
  int64_t header_bytes() const {
    return scale_bytes() + (group_size != 0 && has_offsets ? kPanelColumns * 4 : 0);
  }

  WeightKind kind = WeightKind::float32;
  bool short_scales = false;  // those of groups are bfloat16, not float32
  bool has_offsets = false;
  bool quantises_x = false;
  int64_t group_size = 0;  // 0: any scales are per column, and apply to the whole sum
};

// How K is cut.
struct Segments {
  Segments() = default;
  Segments(const WeightFormat& format, int64_t total_depth, int64_t segment_depth);
  Range range(int64_t segment) const {
    return {segment * depth, segment + 1 == count ? total_depth : (segment + 1) * depth};
  }

  int64_t total_depth = 0;
  int64_t count = 1;  // never 0: with K = 0 there is one empty segment
  // Of each but the last, which may be shorter.
  int64_t depth = 0;
  int64_t lines = 0;
  int64_t bytes = 0;
  int64_t last_lines = 0;
};

// One weight matrix or several experts, packed or plain. It owns nothing.
struct Weights {
  // N, or with a gate the interleaved and padded columns.
  int64_t product_columns() const {
    return gated ? 2 * round_up(columns / 2, kPanelColumns) : columns;
  }
  // Of a plain one.
  int64_t element_size() const { return size_of(plain_dtype(format.kind)); }
  int64_t result_columns() const { return gated ? columns / 2 : columns; }
  int64_t panels() const { return ceil_div(product_columns(), kPanelColumns); }
  // A range of the product's columns begins at a multiple of this, and ends at one or at the end.
  int64_t column_alignment() const { return gated ? 2 * kPanelColumns : kPanelColumns; }
  // The rows of w that a panel holds.
  Range rows_of_panel(int64_t panel) const {
    const int64_t half = gated && panel % 2 == 1 ? columns / 2 : 0;
    const int64_t first = (gated ? panel / 2 : panel) * kPanelColumns;
    return {half + first, half + std::min(first + kPanelColumns, result_columns())};
  }
  Segments segments() const {
    return {format, depth, format.group_size != 0 ? format.group_size : kSegmentDepth};
  }

  WeightFormat format;
  bool packed = false;
  bool gated = false;
  bool has_expert_axis = false;
  int device = kCpu;  // on a GPU a packed weight has the form that cuda/weights.h describes
  int64_t experts = 1;
  int64_t columns = 0;  // N
  int64_t depth = 0;    // K

  const std::byte* data = nullptr;
  // In bytes. When packed, the second is from panel to panel and the third is unused.
  int64_t expert_stride = 0;
  int64_t column_stride = 0;
  int64_t depth_stride = 0;
  // Without groups: [experts][panels][16], or null.
  const float* column_scales = nullptr;
  const float* column_offsets = nullptr;
};

// A plain [N, K] or [L, N, K] array, of a dtype that plain_dtype gives.
Weights plain_weights(const TensorView& array, bool gated);

// The bytes from panel to panel, for panels that hold this many.
int64_t padded_panel_stride(int64_t bytes);

}  // namespace plait::kernels
