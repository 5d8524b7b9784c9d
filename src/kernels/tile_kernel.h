#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "kernels/weights.h"

namespace plait::kernels {

inline constexpr int kMaxTileRows = 6;
inline constexpr int kMaxTilePanels = 4;
inline constexpr int64_t kWidestTile = kMaxTilePanels * kPanelColumns;

// What a kernel needs to know of one row of x within one segment.
struct RowTerms {
  int32_t start = 0;  // of the integer sum; it cancels the weights' stored bias
  float scale = 1;    // of the row's integers
  float sum = 0;      // of its values, for the offsets
};

// A few rows of x times a few panels, over some segments. Strides count bytes unless typed.
struct Tile {
  const std::byte* x;
  int64_t x_stride;
  const RowTerms* terms;  // [segment][row]
  int64_t terms_stride;

  const WeightFormat* format;
  const std::byte* weights;
  int64_t panels;  // that exist; a wider kernel repeats the last
  int64_t panel_stride;
  int64_t line_stride;
  int64_t segments;
  int64_t segment_lines;
  int64_t last_lines;

  // The running totals: fp32, or int32 for an integer kernel without groups.
  float* sums;
  int64_t sums_stride;
  bool starts_sums;

  // With each line it fetches this address, in each panel, and moves it on by the step.
  const std::byte* prefetch;
  int64_t prefetch_stride;
  int64_t prefetch_step;
};

// A few rows of fp32 x times some plain rows of w that are contiguous along K.
struct Dots {
  const std::byte* x;
  int64_t x_stride;
  const std::byte* weights;
  int64_t column_stride;
  int64_t columns;
  int64_t depth;
  float* sums;
  int64_t sums_stride;
};

// How a kernel wants x: the last has each four int8 values as int16, in the order 0, 2, 1, 3.
enum class RowForm : uint8_t { floats, bytes, byte_pairs };

constexpr int64_t element_size(RowForm form) {
  return form == RowForm::floats ? 4 : form == RowForm::bytes ? 1 : 2;
}

enum class Method : uint8_t {
  direct,  // decodes weights in registers, for each tile anew
  staged,  // decodes a block to fp32 once, for many tiles
  dots,    // sums along the lanes, so its bits differ from the others'
};

// One entry of the catalog.
struct TileKernel {
  WeightKind kind;
  Method method;
  std::string_view atom;  // the instruction that multiplies
  RowForm row_form = RowForm::floats;
  // A decoder may leave its values a power of two off; x is multiplied by this to make up for it.
  float x_factor = 1;
  // What an integer atom's weights are too large by.
  int32_t weight_bias = 0;
  int max_rows = 0;
  // These are indexed by the tile's rows.
  std::array<int, kMaxTileRows + 1> panels{};
  std::array<void (*)(const Tile&), kMaxTileRows + 1> multiply{};
  std::array<void (*)(const Dots&), kMaxTileRows + 1> multiply_dots{};
  // Runs the atom alone, in registers, to measure its peak. Returns the multiply-adds done.
  int64_t (*spin)(int64_t rounds) = nullptr;
  // For a staged kernel: turns lines into fp32 lines.
  void (*decode)(const std::byte* lines, int64_t count, std::byte* decoded) = nullptr;
};

// Those that this CPU can run with the instruction set in use. Among equals, the best is first.
std::span<const TileKernel> float_kernels();
std::span<const TileKernel> integer_kernels();
std::span<const TileKernel> dot_kernels();
// All three lists.
std::vector<const TileKernel*> tile_kernels();

// "linear.int4.fma.staged"
std::string name_of(const TileKernel& kernel);
using plait::name_of;

}  // namespace plait::kernels
