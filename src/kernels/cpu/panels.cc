#include "kernels/panels.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

// The loop moves cells: four 32-bit words along K, for each column of a panel.
constexpr int kCellWords = kCellBytes / 4;
using CellWords = Words[kCellWords];

// From columns that lie side by side.
template <typename Bits>
HWY_INLINE void load_stacked(const std::byte* from, int64_t depth_stride, CellWords& words) {
  PLAIT_UNROLL
  for (Words& word : words) {
    word = hn::Zero(kWords);
    PLAIT_UNROLL
    for (int shift = 0; shift < 32; shift += 8 * sizeof(Bits), from += depth_stride) {
      if constexpr (sizeof(Bits) == 4) {
        word = load_narrow<Bits>(from);
      } else {
        word = word | hn::ShiftLeftSame(hn::PromoteTo(kWords, load_narrow<Bits>(from)), shift);
      }
    }
  }
}

template <WeightKind kKind>
struct Packer {
  static constexpr int kSize = size_of(plain_dtype(kKind));
  using Bits = hwy::UnsignedFromSize<kSize>;
  static constexpr int kCellDepth = kCellBytes / kSize;
  static constexpr int kLineDepth = 1 << log2_line_depth(kKind);
  static constexpr int kCellLines = kCellDepth / kLineDepth;

  static HWY_INLINE void store_line(const CellWords& words, int index, int column,
                                    std::byte* line) {
    if constexpr (kKind == WeightKind::float16 || kKind == WeightKind::fp8) {
      PLAIT_UNROLL
      for (int part = 0; part < kLineDepth; ++part) {
        const Words bits = hn::ShiftRightSame(words[index], 8 * kSize * part) &
                           hn::Set(kWords, std::numeric_limits<Bits>::max());
        store_narrow<Bits>(hn::BitCast(kInts, bits),
                           line + (part * kPanelColumns + column) * kSize);
      }
    } else {
      Words word = words[index];
      if constexpr (kKind == WeightKind::int8) word = word ^ hn::Set(kWords, 0x80808080);
      if constexpr (kKind == WeightKind::int4) {
        const Words nibbles = hn::Set(kWords, 0x0F0F0F0F);
        word = (words[2 * index] & nibbles) | hn::ShiftLeft<4>(words[2 * index + 1] & nibbles);
        word = word ^ hn::Set(kWords, 0x88888888);
      }
      hn::StoreU(word, kWords, reinterpret_cast<uint32_t*>(line) + column);
    }
  }

  template <bool kStacked>
  static HWY_INLINE void move_cell(const std::byte* from, int64_t stride, std::byte* lines) {
    for (int column = 0; column < kPanelColumns; column += kLanes) {
      CellWords words;
      if constexpr (kStacked) {
        load_stacked<Bits>(from + column * kSize, stride, words);
      } else {
        load_transposed(kWords, from + column * stride, stride, words);
      }
      PLAIT_UNROLL
      for (int i = 0; i < kCellLines; ++i) store_line(words, i, column, lines + i * kLineBytes);
    }
  }

  // For the matrix's edges, and for arrays that are contiguous along neither axis.
  static HWY_NOINLINE void gather_cell(const Weights& plain, const std::byte* from, int64_t columns,
                                       int64_t depth, std::byte* lines) {
    alignas(kLineBytes) std::byte cell[kPanelColumns * kCellBytes];
    alignas(kLineBytes) std::byte spare[kCellLines * kLineBytes];
    std::byte* whole = depth == kCellDepth ? lines : spare;
    const bool is_stacked = plain.depth_stride != kSize;
    // Rows of fp32 that lie side by side are lines already.
    std::byte* gathered = is_stacked && kKind == WeightKind::float32 ? whole : cell;
    PLAIT_UNROLL
    for (int at = 0; at < kPanelColumns * kCellWords; at += kLanes) {
      hn::StoreU(hn::Zero(kWords), kWords, reinterpret_cast<uint32_t*>(gathered) + at);
    }
    if (!is_stacked) {
      for (int64_t i = 0; i < columns; ++i) {
        copy_below<2 * kCellBytes>(cell + i * kCellBytes, from + i * plain.column_stride,
                                   depth * kSize);
      }
      move_cell<false>(cell, kCellBytes, whole);
    } else {
      for (int64_t k = 0; k < depth; ++k, from += plain.depth_stride) {
        std::byte* row = gathered + k * kPanelColumns * kSize;
        if (plain.column_stride == kSize) {
          copy_below<2 * kPanelColumns * kSize>(row, from, columns * kSize);
          continue;
        }
        for (int64_t i = 0; i < columns; ++i) {
          std::memcpy(row + i * kSize, from + i * plain.column_stride, kSize);
        }
      }
      if (gathered == cell) move_cell<true>(cell, kPanelColumns * kSize, whole);
    }
    if (whole == spare) std::memcpy(lines, spare, ceil_div(depth, kLineDepth) * kLineBytes);
  }

  static void pack(const Weights& weights, int64_t expert, Range panels, Range depth,
                   std::byte* lines, int64_t panel_stride) {
    const Weights plain = weights;  // a copy, which no store can alias
    const bool is_transposed = plain.depth_stride == kSize;
    // The inner loops follow the source's memory.
    const int64_t step = is_transposed ? depth.size() : 2 * kCellDepth;
    for (int64_t first = depth.begin; first < depth.end; first += step) {
      const int64_t end = HWY_MIN(first + step, depth.end);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const Range rows = plain.rows_of_panel(panel);
        const std::byte* from = plain.data + expert * plain.expert_stride +
                                rows.begin * plain.column_stride + first * plain.depth_stride;
        std::byte* to = lines + (panel - panels.begin) * panel_stride +
                        (first - depth.begin) / kLineDepth * kLineBytes;
        for (int64_t k = first; k < end; k += kCellDepth) {
          const bool is_whole = rows.size() == kPanelColumns && k + kCellDepth <= end;
          if (is_whole && is_transposed) {
            move_cell<false>(from, plain.column_stride, to);
          } else if (is_whole && plain.column_stride == kSize) {
            // The runs are too short for the hardware to fetch them ahead.
            PLAIT_UNROLL
            for (int i = 0; i < kCellDepth; ++i) {
              __builtin_prefetch(from + (step + i) * plain.depth_stride);
            }
            move_cell<true>(from, plain.depth_stride, to);
          } else {
            gather_cell(plain, from, rows.size(), HWY_MIN(kCellDepth, end - k), to);
          }
          from += kCellDepth * plain.depth_stride;
          to += kCellLines * kLineBytes;
        }
      }
    }
  }
};

}  // namespace

void pack_lines_of_kind(const Weights& plain, int64_t expert, Range panels, Range depth,
                        std::byte* lines, int64_t panel_stride) {
  using enum WeightKind;
  static constexpr std::array kPackers{Packer<float32>::pack, Packer<bfloat16>::pack,
                                       Packer<float16>::pack, Packer<int8>::pack,
                                       Packer<int4>::pack,    Packer<fp8>::pack};
  kPackers[static_cast<int>(plain.format.kind)](plain, expert, panels, depth, lines, panel_stride);
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(pack_lines_of_kind);

void pack_lines(const Weights& plain, int64_t expert, Range panels, Range depth, std::byte* lines,
                int64_t panel_stride) {
  HWY_DYNAMIC_DISPATCH(pack_lines_of_kind)(plain, expert, panels, depth, lines, panel_stride);
}

}  // namespace plait::kernels
#endif
