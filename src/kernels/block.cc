#include "kernels/block.h"

namespace plait::kernels {
namespace {

// Far enough to cover memory's latency, at the rate that one stream is read.
constexpr int64_t kPrefetchDistance = kKiB;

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

// How the tiles of a panel fetch weights ahead. All count bytes.
struct Fetching {
  bool streams = false;  // along its own panels; otherwise it fetches those that come next
  int64_t share = 0;     // of each tile
  int64_t step = 0;
  int64_t gap = 0;
  int64_t apart = 0;
};

// Memory is a fifth faster with two streams than with one. A wide tile has them by itself, and a
// narrow one alternates between the halves of the next panel.
Fetching plan_fetching(const Block& block, const Segments& segments, int64_t header_bytes,
                       int tiles, bool alternates) {
  if (block.next_weights == nullptr || segments.lines == 0) return {};
  const int64_t count = block.segments.size();
  if (tiles == 1 && !alternates && count == segments.count) {
    return {.streams = true, .step = kLineBytes, .gap = header_bytes};
  }
  Fetching fetching{.apart = alternates ? count * segments.bytes / 2 : 0};
  fetching.share = ceil_div(count * segments.bytes - fetching.apart, tiles);
  const int64_t of_segment = ceil_div(fetching.share, count);
  fetching.step =
      header_bytes != 0 ? of_segment / segments.lines : ceil_div(of_segment, segments.lines);
  fetching.gap = of_segment - fetching.step * segments.lines;
  return fetching;
}

void move_down(Tile& tile, int rows, int64_t prefetch_bytes) {
  tile.x += rows * tile.x_stride;
  tile.sums += rows * tile.sums_stride;
  if (tile.terms != nullptr) tile.terms += rows;
  tile.prefetch += prefetch_bytes;
}

// Tiles one below another. A taller one may be narrower, and then takes the panels in turns.
void multiply_down(const TileSet& set, const RowTiles& tiles, Tile& tile, int64_t prefetch_share) {
  for (int index = 0; index < tiles.count; ++index) {
    const int height = tiles.height_of(index);
    set.multiply[height](tile);
    for (int64_t done = set.panels[height]; done < tile.panels; done += set.panels[height]) {
      Tile rest = tile;
      rest.weights += done * tile.panel_stride;
      rest.panels -= done;
      if (rest.headers != nullptr) rest.headers += done * tile.source_stride;
      rest.sums += done * kPanelColumns;
      rest.prefetch += done * tile.source_stride;
      set.multiply[height](rest);
    }
    move_down(tile, height, prefetch_share);
  }
}

}  // namespace

void multiply_block(const TileKernel& kernel, const WeightFormat& format, const Segments& segments,
                    const Block& block) {
  const bool stages = can_stage(kernel, block.rows) && block.line_stride == kLineBytes;
  const TileSet& set = stages ? kernel.decoded_tiles : kernel.tiles;
  const RowTiles tiles(stages ? block.rows - kKeepingRows : block.rows, set.max_rows);
  const int group = stages ? kernel.tiles.panels[kKeepingRows] : set.panels[tiles.height];
  const int64_t header_bytes = format.header_bytes();
  const int64_t last_lines =
      block.segments.end == segments.count ? segments.last_lines : segments.lines;
  Tile tile{.x_stride = block.x_stride,
            .terms_stride = block.terms_stride,
            .line_stride = block.line_stride,
            .segments = block.segments.size(),
            .header_stride = segments.bytes,
            .offsets_at = format.has_offsets ? format.scale_bytes() : 0,
            .short_scales = format.short_scales,
            .kept = block.decoded,
            .kept_stride = block.decoded_stride,
            .sums_stride = block.sums_stride,
            .starts_sums = block.segments.begin == 0};

  const Fetching fetching =
      plan_fetching(block, segments, header_bytes, tiles.count + (stages ? 1 : 0),
                    !stages && set.alternates[tiles.height]);
  tile.prefetch_gap = fetching.gap;
  tile.prefetch_apart = fetching.apart;
  const int64_t decoded_step =
      stages ? ceil_div(fetching.step * kDecodedPrefetchLines, kernel.parts) : 0;

  // A tile that streams takes panels that lie far apart, so that the next tile goes on with the
  // same streams. Short panels would otherwise each start cold.
  const int64_t turns = ceil_div(block.panels, group);
  const int64_t spacing = fetching.streams ? turns : 1;
  const int64_t advance = fetching.streams ? 1 : group;
  tile.source_stride = spacing * block.panel_stride;
  tile.sums_panel_stride = spacing * kPanelColumns;
  for (int64_t first = 0; first < turns * advance; first += advance) {
    const std::byte* source = block.weights + first * block.panel_stride;
    tile.x = block.x;
    tile.terms = block.terms;
    tile.sums = block.sums + first * kPanelColumns;
    tile.weights = source + header_bytes;
    tile.headers = header_bytes != 0 ? source : nullptr;
    tile.panels = group;
    while (first + (tile.panels - 1) * spacing >= block.panels) --tile.panels;
    tile.panel_stride = tile.source_stride;
    tile.line_gap = header_bytes;
    tile.segment_lines = segments.lines;
    tile.last_lines = last_lines;
    tile.prefetch_step = fetching.step;
    tile.prefetch = block.next_weights == nullptr  ? source
                    : fetching.streams             ? source + kPrefetchDistance
                    : first + group < block.panels ? source + group * block.panel_stride
                                                   : block.next_weights;
    if (stages) {
      kernel.multiply_and_keep(tile);
      move_down(tile, kKeepingRows, fetching.share);
      if (kernel.parts > 1) {
        tile.weights = block.decoded;
        tile.panel_stride = block.decoded_stride;
        tile.line_gap = 0;
        tile.segment_lines *= kernel.parts;
        tile.last_lines *= kernel.parts;
      }
      tile.prefetch_step = decoded_step;
    }
    multiply_down(set, tiles, tile, fetching.share);
  }
}

}  // namespace plait::kernels
