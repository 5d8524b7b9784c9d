#include "kernels/slab.h"

#include <cstring>
#include <utility>

#include "kernels/panels.h"
#include "kernels/rows.h"
#include "platform/memory.h"

namespace plait::kernels {
namespace {

// Far enough to cover memory's latency, at the rate that one stream is read.
constexpr int64_t kPrefetchDistance = kKiB;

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
    if (kernel.method == Method::staged) {
      decoded_stride =
          padded_panel_stride(block_segments * (format.header_bytes() + padded_depth * kLineBytes));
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

// Some segments of some panels, where a kernel can read them.
struct WeightBlock {
  const std::byte* data;
  int64_t panel_stride;
  int64_t line_stride;
};

// Rows cut into tiles whose heights differ by one at most.
struct RowTiles {
  RowTiles(int64_t rows, int most) : count(1), height(static_cast<int>(rows)) {
    if (rows <= most) return;
    count = (height + most - 1) / most;
    taller = height % count;
    height /= count;
  }
  int height_of(int tile) const { return tile < taller ? height + 1 : height; }

  int count;
  int height;
  int taller = 0;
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
        const WeightBlock block = weight_block(panels, segments);
        const Range all_rows{0, slab_.rows.size()};
        for (Range rows = first_part(all_rows, tiling.block_rows); rows.size() > 0;
             rows = next_part(rows, all_rows)) {
          // With one block of segments, every block of rows reuses the same sums.
          const int64_t first_sum_row = segments == all_segments ? 0 : rows.begin;
          const SumTile sums{at<float>(0) + first_sum_row * buffers_.sums_stride,
                             buffers_.sums_stride, rows.size(), columns.begin, columns.size()};
          if (kernel_.method == Method::dots) {
            multiply_dots(rows, panels, sums.sums);
          } else {
            multiply_block(x, rows, block, panels, segments, sums.sums);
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

  WeightBlock weight_block(Range panels, Range segments) const {
    const std::byte* expert = weights_.data + expert_ * weights_.expert_stride;
    if (weights_.packed) {
      return {expert + panels.begin * weights_.column_stride + segments.begin * segments_.bytes,
              weights_.column_stride, kLineBytes};
    }
    const Range depth{segments_.range(segments.begin).begin, segments_.range(segments.end - 1).end};
    if (buffers_.panels == 0) {
      const int64_t panel_stride = kPanelColumns * weights_.column_stride;
      return {expert + panels.begin * panel_stride + depth.begin * weights_.depth_stride,
              panel_stride, weights_.depth_stride};
    }
    pack_lines(weights_, expert_, panels, depth, at(buffers_.panels), buffers_.panel_stride);
    return {at(buffers_.panels), buffers_.panel_stride, kLineBytes};
  }

  // Points the tile at an fp32 copy of its weights.
  void decode(Tile& tile, int64_t panels) const {
    const int64_t header = weights_.format.header_bytes();
    const int shift = log2_line_depth(weights_.format.kind);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const std::byte* from = tile.weights + panel * tile.panel_stride;
      std::byte* to = at(buffers_.decoded) + panel * buffers_.decoded_stride;
      for (int64_t left = tile.segments; left > 0; --left) {
        const int64_t lines = left == 1 ? tile.last_lines : tile.segment_lines;
        if (header != 0) std::memcpy(to, from, header);
        kernel_.decode(from + header, lines, to + header);
        from += header + lines * kLineBytes;
        to += header + (lines << shift) * kLineBytes;
      }
    }
    tile.weights = at(buffers_.decoded);
    tile.panel_stride = buffers_.decoded_stride;
    tile.segment_lines <<= shift;
    tile.last_lines <<= shift;
  }

  // The packed weights that will be read after these panels of this block.
  const std::byte* next_weights(const WeightBlock& block, Range panels, int64_t done,
                                Range segments) const {
    if (done < panels.size()) return block.data + done * block.panel_stride;
    if (segments.end < segments_.count) return block.data + segments.size() * segments_.bytes;
    return block.data + panels.size() * block.panel_stride - segments.begin * segments_.bytes;
  }

  void multiply_block(const std::byte* x, Range rows, const WeightBlock& block, Range panels,
                      Range segments, float* sums) const {
    const RowTiles tiles(rows.size(), kernel_.max_rows);
    const int group = kernel_.panels[tiles.height];
    const bool is_staged = kernel_.method == Method::staged;
    // One tile streams along its panels. Several share the fetching of the block after theirs.
    const bool streams = tiles.count == 1 && !is_staged && segments.size() == segments_.count;
    const int shift = is_staged ? log2_line_depth(weights_.format.kind) : 0;
    const int step = !weights_.packed ? 0
                     : streams        ? kLineBytes
                                      : ((kLineBytes >> shift) - 1) / tiles.count + 1;
    const int64_t share = (segments.size() * segments_.bytes * step << shift) / kLineBytes;

    for (int64_t first = 0; first < panels.size(); first += group) {
      const int64_t count = std::min<int64_t>(group, panels.size() - first);
      Tile tile{
          .x = x + rows.begin * x_.row_stride,
          .x_stride = x_.row_stride,
          .terms_stride = x_.terms_stride,
          .format = &weights_.format,
          .weights = block.data + first * block.panel_stride,
          .panel_stride = block.panel_stride,
          .line_stride = block.line_stride,
          .segments = segments.size(),
          .segment_lines = segments_.lines,
          .last_lines = segments.end == segments_.count ? segments_.last_lines : segments_.lines,
          .sums_stride = buffers_.sums_stride,
          .starts_sums = segments.begin == 0,
          .prefetch_stride = block.panel_stride,
          .prefetch_step = step};
      const std::byte* ahead = tile.weights;
      if (weights_.packed) {
        ahead = streams ? ahead + kPrefetchDistance
                        : next_weights(block, panels, first + count, segments);
      }
      if (is_staged) decode(tile, count);
      const std::byte* weights = tile.weights;
      for (int64_t index = 0, row = 0; index < tiles.count; ++index) {
        const int height = tiles.height_of(static_cast<int>(index));
        if (x_.terms != nullptr) {
          tile.terms = x_.terms + segments.begin * x_.terms_stride + rows.begin + row;
        }
        for (int64_t panel = 0; panel < count; panel += kernel_.panels[height]) {
          tile.weights = weights + panel * tile.panel_stride;
          tile.panels = count - panel;
          tile.sums = sums + row * tile.sums_stride + (first + panel) * kPanelColumns;
          tile.prefetch = ahead + panel * block.panel_stride + index * share;
          kernel_.multiply[height](tile);
        }
        tile.x += height * x_.row_stride;
        row += height;
      }
    }
  }

  void multiply_dots(Range rows, Range panels, float* sums) const {
    const RowTiles tiles(rows.size(), kernel_.max_rows);
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const Range columns = weights_.rows_of_panel(panel);
      Dots dots{.x = x_.data + rows.begin * x_.row_stride,
                .x_stride = x_.row_stride,
                .weights = weights_.data + expert_ * weights_.expert_stride +
                           columns.begin * weights_.column_stride,
                .column_stride = weights_.column_stride,
                .columns = columns.size(),
                .depth = weights_.depth,
                .sums = sums + (panel - panels.begin) * kPanelColumns,
                .sums_stride = buffers_.sums_stride};
      for (int index = 0; index < tiles.count; ++index) {
        const int height = tiles.height_of(index);
        kernel_.multiply_dots[height](dots);
        dots.x += height * dots.x_stride;
        dots.sums += height * dots.sums_stride;
      }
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
