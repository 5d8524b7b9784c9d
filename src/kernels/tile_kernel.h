#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "kernels/weights.h"

namespace plait::kernels {

inline constexpr int kMaxTileRows = 6;
// Of the tile that decodes for the others, which have at least as many.
inline constexpr int kKeepingRows = 4;
// The tiles below it fetch ahead once in this many lines; all others, in each.
inline constexpr int kDecodedPrefetchLines = 4;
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

  const std::byte* weights;  // the first line
  int64_t panels;            // that exist; a wider kernel repeats the last
  int64_t panel_stride;
  int64_t line_stride;  // of fp32 lines; all others are adjacent
  int64_t line_gap;     // after a group
  int64_t segments;
  int64_t segment_lines;
  int64_t last_lines;

  // The groups' scales, or null. They are read from the packed weight, even with decoded lines.
  const std::byte* headers;
  int64_t header_stride;
  int64_t source_stride;  // from panel to panel of the packed weight
  int64_t offsets_at;     // within a header; 0 if there are none
  bool short_scales;

  // Where multiply_and_keep puts the decoded lines.
  std::byte* kept;
  int64_t kept_stride;

  // The running totals: fp32, or int32 for an integer kernel without groups.
  float* sums;
  int64_t sums_stride;
  int64_t sums_panel_stride;
  bool starts_sums;

  // It fetches this address, in each panel, and then moves it on; after a group, by the gap too.
  const std::byte* prefetch;
  int64_t prefetch_step;
  int64_t prefetch_gap;
  int64_t prefetch_apart;  // added for every other line, by a tile that alternates
};

// Up to here a plain weight is read too few times to repay packing it.
inline constexpr int64_t kFewRows = 8;
// The same for one whose columns lie side by side, which is faster to read in place.
inline constexpr int64_t kMostSweptRows = 16;

// Rows of fp32 x times some columns of a plain weight, over all of K. A kernel reads a whole vector
// at the end of each contiguous run, so the weight must have kLeastPlainRun elements up to there.
struct PlainBlock {
  const std::byte* x;
  int64_t x_stride;
  int64_t rows;
  const std::byte* weights;
  int64_t weight_stride;  // along the axis that is not contiguous
  int64_t columns;
  int64_t depth;
  float* sums;
  int64_t sums_stride;
};
inline constexpr int64_t kLeastPlainRun = 16;

// How a kernel wants x.
enum class RowForm : uint8_t {
  floats,
  floats_by_nibble,  // each eight in the order 0, 4, 1, 5, 2, 6, 3, 7
  bytes,
  byte_pairs,  // each four as int16, in the order 0, 2, 1, 3
};

constexpr bool is_integer(RowForm form) { return form >= RowForm::bytes; }
constexpr int64_t element_size(RowForm form) {
  return !is_integer(form) ? 4 : form == RowForm::bytes ? 1 : 2;
}

enum class Method : uint8_t {
  direct,  // decodes weights in registers, for each tile anew
  staged,  // the first tile keeps what it decodes, for the tiles below it
  // These read a plain weight where it lies, and sum in orders of their own.
  dots,    // for one that is contiguous along K
  sweeps,  // for one whose columns lie side by side
};

constexpr bool is_plain(Method method) { return method >= Method::dots; }

// The arrays are indexed by a tile's rows.
struct TileSet {
  int max_rows = 0;
  std::array<int, kMaxTileRows + 1> panels{};
  std::array<bool, kMaxTileRows + 1> alternates{};
  std::array<void (*)(const Tile&), kMaxTileRows + 1> multiply{};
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
  // The lines that one line decodes to.
  int parts = 1;
  TileSet tiles;
  // Runs the atom alone, in registers, to measure its peak. Returns the multiply-adds done.
  int64_t (*spin)(int64_t rounds) = nullptr;

  // Of a staged kernel.
  void (*multiply_and_keep)(const Tile&) = nullptr;
  TileSet decoded_tiles;
  // Of a plain method.
  void (*multiply_plain)(const PlainBlock&) = nullptr;
};

// Those that this CPU can run with the instruction set in use. Among equals, the best is first.
std::span<const TileKernel> float_kernels();
std::span<const TileKernel> integer_kernels();
std::span<const TileKernel> plain_kernels();
// All three lists.
std::vector<const TileKernel*> tile_kernels();

// "linear.int4.fma.staged"
std::string name_of(const TileKernel& kernel);
using plait::name_of;

}  // namespace plait::kernels
