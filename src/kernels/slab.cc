#include "kernels/slab.h"

#include <utility>

#include "kernels/block.h"
#include "kernels/panels.h"
#include "kernels/rows.h"
#include "platform/memory.h"

namespace plait::kernels {
namespace {

// The parts of a thread's workspace, as strides and offsets in bytes.
struct Buffers {
  Buffers(const Problem& problem, const Tiling& tiling, const Segments& segments, int64_t rows,
          bool copies_x) {
    const TileKernel& kernel = *tiling.kernel;
    const WeightFormat& format = problem.weights->format;
    const int64_t padded_depth = segments.lines << log2_line_depth(format.kind);
    const int64_t block_segments = std::min(tiling.block_segments, segments.count);
    const bool is_one_block = block_segments == segments.count;
    const int64_t columns = std::min(tiling.block_columns, round_up(problem.columns, kWidestTile));

    // Tiles at the edge write past the last column.
    sums_stride = columns + kWidestTile - kPanelColumns;
    take((is_one_block ? std::min(rows, tiling.block_rows) : rows) * sums_stride * 4);
    if (copies_x) {
      x_segment_stride = padded_depth * element_size(kernel.row_form);
      x_row_stride = padded_panel_stride(block_segments * x_segment_stride);
      const int64_t blocks = is_one_block ? 1 : ceil_div(segments.count, block_segments);
      x = take(blocks * rows * x_row_stride);
    }
    if (is_quantised(format.kind)) terms = take((segments.count + 1) * rows * sizeof(RowTerms));
    if (packs_weights(problem, tiling)) {
      panel_stride = padded_panel_stride(block_segments * segments.bytes);
      panels = take(columns / kPanelColumns * panel_stride);
    }
    if (kernel.method == Method::staged && kernel.parts > 1) {
      decoded_stride =
          padded_panel_stride(block_segments * segments.lines * kernel.parts * kLineBytes);
      decoded = take(kMaxTilePanels * decoded_stride);
    }
  }

  int64_t take(int64_t count) { return std::exchange(bytes, bytes + round_up(count, kCacheLine)); }

  int64_t bytes = 0;
  int64_t sums_stride = 0;  // in floats; the sums come first
  // An offset of 0 means that there is no such part.
  int64_t x = 0;
  int64_t x_segment_stride = 0;
  int64_t x_row_stride = 0;
  int64_t terms = 0;
  int64_t panels = 0;
  int64_t panel_stride = 0;
  int64_t decoded = 0;
  int64_t decoded_stride = 0;
};

class SlabLoops {
 public:
  SlabLoops(const Slab& slab, Workspace& workspace)
      : slab_(slab),
        weights_(*slab.product.weights),
        kernel_(*slab.tiling.kernel),
        expert_(slab.run.front().expert),
        segments_(segments_of(slab.problem)),
        buffers_(slab.problem, slab.tiling, segments_, slab.rows.size(),
                 slab.run.size() > 1 || packs_x(slab.problem, slab.tiling, slab.run[0].x_stride)),
        memory_(workspace.reserve(buffers_.bytes)) {}

  void run() {
    const Tiling& tiling = slab_.tiling;
    prepare_rows();
    for (Range columns = first_part(slab_.columns, tiling.block_columns); columns.size() > 0;
         columns = next_part(columns, slab_.columns)) {
      const Range panels{columns.begin / kPanelColumns, ceil_div(columns.end, kPanelColumns)};
      const Range all_segments{0, segments_.count};
      const std::byte* x = x_.data;
      for (Range segments = first_part(all_segments, tiling.block_segments); segments.size() > 0;
           segments = next_part(segments, all_segments), x += x_.block_stride) {
        Block block = weights_of(panels, segments);
        const Range all_rows{0, slab_.rows.size()};
        for (Range rows = first_part(all_rows, tiling.block_rows); rows.size() > 0;
             rows = next_part(rows, all_rows)) {
          const SumTile sums = sums_of(rows, columns, segments == all_segments);
          if (is_plain(kernel_.method)) {
            multiply_plain(rows, panels, sums);
          } else {
            block.x = x + rows.begin * x_.row_stride;
            block.rows = rows.size();
            if (x_.terms != nullptr) {
              block.terms = x_.terms + segments.begin * x_.terms_stride + rows.begin;
            }
            block.sums = sums.sums;
            block.sums_stride = sums.stride;
            multiply_block(kernel_, weights_.format, segments_, block);
          }
          if (segments.end == segments_.count) finish(rows, sums);
        }
      }
    }
  }

 private:
  static Range first_part(Range whole, int64_t size) {
    return {whole.begin, std::min(whole.begin + size, whole.end)};
  }
  static Range next_part(Range part, Range whole) {
    return first_part({part.end, whole.end}, part.size());
  }
  template <typename T = std::byte>
  T* at(int64_t offset) const {
    return reinterpret_cast<T*>(memory_ + offset);
  }

  // Calls body(block, its first row, the slab's rows) for each block that has some of these rows.
  template <typename Body>
  void for_each_piece(Range rows, const Body& body) const {
    int64_t start = -slab_.rows.begin;
    for (const RowBlock& block : slab_.run) {
      const Range piece{std::max(rows.begin, start), std::min(rows.end, start + block.rows)};
      if (piece.size() > 0) body(block, piece.begin - start, piece);
      start += block.rows;
    }
  }

  void prepare_rows() {
    const int64_t rows = slab_.rows.size();
    if (buffers_.x == 0) {
      x_.row_stride = slab_.run[0].x_stride * 4;
      x_.block_stride = slab_.tiling.block_segments * segments_.depth * 4;
      x_.data = static_cast<std::byte*>(const_cast<void*>(slab_.run[0].x)) +
                slab_.rows.begin * x_.row_stride;
      return;
    }
    x_ = {.data = at(buffers_.x),
          .block_segments = slab_.tiling.block_segments,
          .segment_stride = buffers_.x_segment_stride,
          .row_stride = buffers_.x_row_stride,
          .block_stride = rows * buffers_.x_row_stride,
          .terms = buffers_.terms != 0 ? at<RowTerms>(buffers_.terms) : nullptr,
          .terms_stride = buffers_.terms != 0 ? rows : 0};
    const DType dtype = slab_.product.x_dtype;
    for_each_piece({0, rows}, [&](const RowBlock& block, int64_t first, Range piece) {
      pack_rows(kernel_, weights_.format, segments_,
                advanced(block.x, first * block.x_stride, dtype), dtype, block.x_stride,
                piece.size(), x_, piece.begin);
      if (block.row_scales == nullptr || dtype != DType::int8) return;
      for (int64_t row = 0; row < piece.size(); ++row) {
        whole_rows()[piece.begin + row].scale =
            block.row_scales[(first + row) * block.row_scale_stride];
      }
    });
  }
  RowTerms* whole_rows() const { return x_.terms + segments_.count * x_.terms_stride; }

  // Sums that are results as they stand are made in their place, if no tile would write past it.
  // Running totals are not: the result's rows may be misaligned, or share a few sets of the cache.
  // Sweeps keep running totals too.
  bool sums_in_place(int64_t columns) const {
    const Epilogue& epilogue = slab_.product.epilogue;
    return segments_.count == 1 && kernel_.method != Method::sweeps && columns % kWidestTile == 0 &&
           !is_quantised(weights_.format.kind) && size_of(epilogue.out_dtype) == 4 &&
           epilogue.has_no_terms() && slab_.run.size() == 1 &&
           slab_.run[0].destination.residual == nullptr;
  }

  SumTile sums_of(Range rows, Range columns, bool is_one_block) const {
    SumTile tile{at<float>(0), buffers_.sums_stride, rows.size(), columns.begin, columns.size()};
    if (sums_in_place(columns.size())) {
      const Destination& to = slab_.run[0].destination;
      tile.stride = to.out_stride;
      tile.sums = static_cast<float*>(to.out) + (slab_.rows.begin + rows.begin) * tile.stride +
                  (columns.begin - slab_.product.columns.begin);
    } else if (!is_one_block) {
      // Otherwise every block of rows reuses the same sums.
      tile.sums += rows.begin * tile.stride;
    }
    return tile;
  }

  // All of a block but its rows. Plain weights are packed here, if they are to be.
  Block weights_of(Range panels, Range segments) const {
    Block block{.x_stride = x_.row_stride,
                .terms_stride = x_.terms_stride,
                .panels = panels.size(),
                .line_stride = kLineBytes,
                .segments = segments,
                .decoded = at(buffers_.decoded),
                .decoded_stride = buffers_.decoded_stride};
    const std::byte* expert = weights_.data + expert_ * weights_.expert_stride;
    const Range depth{segments_.range(segments.begin).begin, segments_.range(segments.end - 1).end};
    if (weights_.packed) {
      block.panel_stride = weights_.column_stride;
      const std::byte* first_panel = expert + panels.begin * block.panel_stride;
      block.weights = first_panel + segments.begin * segments_.bytes;
      block.next_weights =
          first_panel + (segments.end < segments_.count ? segments.end * segments_.bytes
                                                        : panels.size() * block.panel_stride);
    } else if (buffers_.panels == 0) {
      block.panel_stride = kPanelColumns * weights_.column_stride;
      block.line_stride = weights_.depth_stride;
      block.weights = expert + panels.begin * block.panel_stride + depth.begin * block.line_stride;
    } else {
      pack_lines(weights_, expert_, panels, depth, at(buffers_.panels), buffers_.panel_stride);
      block.panel_stride = buffers_.panel_stride;
      block.weights = block.next_weights = at(buffers_.panels);
    }
    return block;
  }

  void multiply_plain(Range rows, Range panels, const SumTile& sums) const {
    const bool are_dots = kernel_.method == Method::dots;
    // A gate's panels do not follow each other in the weight.
    const int64_t step = weights_.gated ? 1 : panels.size();
    for (int64_t panel = panels.begin; panel < panels.end; panel += step) {
      const int64_t first = weights_.rows_of_panel(panel).begin;
      kernel_.multiply_plain(
          {.x = x_.data + rows.begin * x_.row_stride,
           .x_stride = x_.row_stride,
           .rows = rows.size(),
           .weights =
               weights_.data + expert_ * weights_.expert_stride + first * weights_.column_stride,
           .weight_stride = are_dots ? weights_.column_stride : weights_.depth_stride,
           .columns = weights_.rows_of_panel(panel + step - 1).end - first,
           .depth = weights_.depth,
           .sums = sums.sums + (panel - panels.begin) * kPanelColumns,
           .sums_stride = sums.stride});
    }
  }

  void finish(Range rows, const SumTile& sums) const {
    const Product& product = slab_.product;
    Epilogue epilogue = product.epilogue;
    const int64_t bias_offset = expert_ * product.bias_stride;
    epilogue.bias = advanced(epilogue.bias, bias_offset, epilogue.bias_dtype);
    const bool is_grouped = weights_.format.group_size != 0;
    if (is_quantised(weights_.format.kind) && epilogue.out_dtype != DType::int32 &&
        (!is_grouped || product.x_dtype == DType::int8)) {
      scale_totals(sums, slab_.problem.has_integer_sums() && !is_grouped, weights_, expert_,
                   product.integer_bias != nullptr ? product.integer_bias + bias_offset : nullptr,
                   whole_rows() + rows.begin);
    }
    if (sums_in_place(sums.columns)) return;
    const int64_t column =
        (sums.first_column - product.columns.begin) >> (is_gated(epilogue.activation) ? 1 : 0);
    for_each_piece(rows, [&](const RowBlock& block, int64_t first, Range piece) {
      apply_epilogue(epilogue,
                     {sums.sums + (piece.begin - rows.begin) * sums.stride, sums.stride,
                      piece.size(), sums.first_column, sums.columns},
                     advanced(block.destination, first, column, epilogue));
    });
  }

  const Slab& slab_;
  const Weights& weights_;
  const TileKernel& kernel_;
  int64_t expert_;
  Segments segments_;
  Buffers buffers_;
  std::byte* memory_;
  PackedRows x_;
};

}  // namespace

void multiply_slab(const Slab& slab) {
  thread_local Workspace workspace;
  SlabLoops(slab, workspace).run();
}

int64_t workspace_size(const Problem& problem, const Tiling& tiling) {
  return Buffers(problem, tiling, segments_of(problem), tiling.slab_rows, true).bytes;
}

}  // namespace plait::kernels
