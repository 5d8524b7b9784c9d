#include "ops/layer_work.h"

#include <cstring>
#include <utility>
#include <vector>

#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "kernels/wire.h"
#include "ops/over_rows.h"

namespace plait {
namespace {

using kernels::Destination;
using kernels::RowBlock;

// A multiple of a gate's panels and of the wire's blocks, and small enough for L1.
constexpr int64_t kTileColumns = 2048;

}  // namespace

int64_t LayerWork::row_bytes(DType dtype, int64_t depth) {
  return dtype == DType::int8 ? round_up(depth, 4) + 4 : depth * size_of(dtype);
}

// The source's rows from `skipped` on. `own_row` is where those lie, if in this rank's own x.
RowBlock LayerWork::read(const Operand& source, int64_t skipped, int64_t own_row) const {
  if (source.buffer == Buffer::input) {
    RowBlock block = targets.front().arguments->input();
    block.x = kernels::advanced(block.x, own_row * block.x_stride, x_dtype);
    if (x_dtype == DType::int8) block.row_scales += own_row * block.row_scale_stride;
    return block;
  }
  const std::byte* first = source.data + skipped * source.stride;
  RowBlock block{.x = first, .x_stride = source.stride / size_of(x_dtype)};
  if (x_dtype == DType::int8) {
    block.row_scales = reinterpret_cast<const float*>(first + round_up(x_bytes(), 4));
    block.row_scale_stride = source.stride / 4;
  }
  return block;
}

void LayerWork::copy(const Operand& source, std::span<const Operand> destinations) {
  for (const Operand& destination : destinations) {
    if (source.buffer == Buffer::scratch) {
      copy_bytes(destination.data, source.data, source.count * source.stride);
      continue;
    }
    const RowBlock own = read(source, 0, source.row_in_array);
    over_rows(source.count, x_bytes() / 4, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        std::byte* to = destination.data + row * destination.stride;
        copy_bytes(to, source.data + row * source.stride, x_bytes());
        if (x_dtype != DType::int8) continue;
        std::memcpy(to + round_up(x_bytes(), 4), own.row_scales + row * own.row_scale_stride,
                    sizeof(float));
      }
    });
  }
}

void LayerWork::list_blocks(const Target& target, std::span<const Operand> sources,
                            std::span<const Operand> destinations,
                            std::vector<RowBlock>& blocks) const {
  blocks.clear();
  // By expert first, so that all of an expert's rows meet its weights at once.
  for (int64_t expert = 0; expert < (routing != nullptr ? routing->experts() : 1); ++expert) {
    for (size_t i = 0; i < sources.size(); ++i) {
      const Operand& source = sources[i];
      const Operand& destination = destinations[i];
      Range rows{0, source.count};
      int64_t sorted_row = 0;
      if (routing != nullptr) {
        const Routing::Run& run = routing->run_of(source.symbol, expert);
        rows = {std::max<int64_t>(run.in_block.begin - source.row_in_block, 0),
                std::min(run.in_block.end - source.row_in_block, source.count)};
        sorted_row = run.in_expert_order + source.row_in_block + rows.begin - run.in_block.begin;
      }
      if (rows.size() <= 0) continue;
      RowBlock block = read(
          source, rows.begin,
          operation == Operation::linear_combine ? sorted_row : source.row_in_array + rows.begin);
      block.rows = rows.size();
      block.expert = expert;
      if (destination.buffer == Buffer::output) {
        const int64_t row = operation == Operation::dispatch_linear
                                ? sorted_row
                                : destination.row_in_array + rows.begin;
        block.destination = kernels::advanced(target.result, row, 0, target.arguments->epilogue());
      } else {
        block.destination = {
            destination.data + rows.begin * destination.stride,
            destination.stride / size_of(size_of(wire) == 1 ? DType::float32 : wire)};
      }
      blocks.push_back(block);
    }
  }
}

void LayerWork::multiply(kernels::Product product, std::span<RowBlock> blocks) const {
  product.blocks = blocks;
  if (transfers == nullptr) return kernels::multiply(product);
  // A transport may move data only while it is polled, so a long matmul goes in strips. Each strip
  // converts x again, so none is narrow.
  constexpr int64_t kLeastColumns = 256;
  constexpr int64_t kStripFlops = 200'000'000;
  int64_t flops_per_column = 1;
  for (const RowBlock& block : blocks) flops_per_column += 2 * block.rows * product.weights->depth;
  const int64_t strip =
      round_up(std::max<int64_t>(kStripFlops / flops_per_column, 1), kLeastColumns) * num_threads();
  const int64_t results = is_gated(product.epilogue.activation) ? strip / 2 : strip;
  const Range all = product.columns;
  for (int64_t first = all.begin; first < all.end; first += strip) {
    product.columns = {first, all.end - first < 2 * strip ? all.end : first + strip};
    kernels::multiply(product);
    transfers->tend();
    if (product.columns.end == all.end) break;
    for (RowBlock& block : blocks) {
      block.destination = kernels::advanced(block.destination, 0, results, product.epilogue);
    }
  }
}

kernels::Product LayerWork::partial_product() const {
  kernels::Product product = targets.front().arguments->product({});
  product.columns = columns;
  product.epilogue = {.bias = adds_expert_bias ? product.epilogue.bias : nullptr,
                      .bias_dtype = product.epilogue.bias_dtype,
                      .out_dtype = size_of(wire) == 1 ? DType::float32 : wire};
  return product;
}

kernels::Epilogue LayerWork::epilogue_of_sums() const {
  kernels::Epilogue epilogue = targets.front().arguments->epilogue();
  if (routing != nullptr) epilogue.bias = nullptr;  // it is in the partial sums
  return epilogue;
}

void LayerWork::matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
                       bool epilogue) {
  thread_local std::vector<RowBlock> kept_blocks;
  std::vector<RowBlock>& blocks = kept_blocks;
  if (epilogue) {
    for (const Target& target : targets) {
      list_blocks(target, sources, destinations, blocks);
      multiply(target.arguments->product({}), blocks);
    }
    for (size_t i = 0; i < sources.size() && gathered.out != nullptr; ++i) {
      auto* first =
          static_cast<std::byte*>(gathered.out) + destinations[i].row_in_array * x_bytes();
      for (int64_t row = 0; row < sources[i].count; ++row) {
        copy_bytes(first + row * x_bytes(), sources[i].data + row * sources[i].stride, x_bytes());
      }
    }
    return;
  }
  if (columns.size() == 0) return;
  const Target& target = targets.front();
  const kernels::Product product = partial_product();
  if (size_of(wire) > 1) {
    list_blocks(target, sources, destinations, blocks);
    return multiply(product, blocks);
  }
  // A block's scale needs all its sums, so they are first stored in full.
  thread_local std::vector<Operand> kept_rows;
  std::vector<Operand>& wide = kept_rows;
  wide.assign(destinations.begin(), destinations.end());
  int64_t rows = 0;
  for (const Operand& each : wide) rows += each.count;
  Scratch scratch;
  std::byte* next = scratch.reserve(rows * columns.size() * 4);
  for (Operand& each : wide) {
    each.stride = columns.size() * 4;
    each.data = std::exchange(next, next + each.count * each.stride);
  }
  list_blocks(target, sources, wide, blocks);
  multiply(product, blocks);
  for (size_t i = 0; i < wide.size(); ++i) {
    over_rows(wide[i].count, columns.size(), [&](Range some) {
      for (int64_t row = some.begin; row < some.end; ++row) {
        kernels::encode_blocks(wire,
                               reinterpret_cast<const float*>(wide[i].data + row * wide[i].stride),
                               destinations[i].data + row * destinations[i].stride, columns.size());
      }
    });
  }
}

void LayerWork::reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
                       bool /*epilogue*/) {
  over_rows(sources.front().count, columns.size(),
            [&](Range rows) { sum_rows(sources, destinations, rows); });
}

// The verifier has shown that just the sums which go to the output get the epilogue.
void LayerWork::sum_rows(std::span<const Operand> sources, std::span<const Operand> destinations,
                         Range rows) const {
  thread_local std::vector<kernels::Values> kept;
  std::vector<kernels::Values>& terms = kept;
  terms.resize(sources.size());
  const Target& target = targets.front();
  const kernels::Epilogue epilogue = epilogue_of_sums();
  const bool only_rounds = epilogue.has_no_terms() && target.result.residual == nullptr;
  const bool has_blocks = size_of(wire) == 1;
  alignas(kCacheLine) float sums[kTileColumns];
  alignas(kCacheLine) float term[kTileColumns];
  const kernels::Values tile{reinterpret_cast<std::byte*>(sums)};
  const std::array tile_and_term{tile, kernels::Values{reinterpret_cast<std::byte*>(term)}};
  const auto sum_into = [&](kernels::Values result, int64_t count) {
    if (has_blocks) return kernels::reduce({}, {&tile, 1}, {&result, 1}, count);
    kernels::reduce({}, terms, {&result, 1}, count);
  };
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t first = 0; first < columns.size(); first += kTileColumns) {
      const int64_t count = std::min(kTileColumns, columns.size() - first);
      const auto on_wire = [&](const Operand& chunk) {
        return chunk.data + row * chunk.stride + kernels::wire_bytes(wire, first);
      };
      for (size_t i = 0; i < sources.size(); ++i) {
        terms[i] = {on_wire(sources[i]), wire};
        // The reduction fetches ahead only within its own piece, so the next would start cold.
        const std::byte* next = terms[i].data + kernels::wire_bytes(wire, count);
        for (int64_t at = 0; at < kKiB && row + 1 < rows.end; at += kCacheLine) {
          __builtin_prefetch(next + at);
        }
        if (!has_blocks) continue;
        kernels::decode_blocks(wire, terms[i].data, i == 0 ? sums : term, count);
        if (i > 0) kernels::reduce({}, tile_and_term, {&tile, 1}, count);
      }
      for (const Operand& destination : destinations) {
        if (destination.buffer != Buffer::output) {
          has_blocks ? kernels::encode_blocks(wire, sums, on_wire(destination), count)
                     : sum_into({on_wire(destination), wire}, count);
          continue;
        }
        const int64_t column = columns.begin + first;
        const Destination place =
            kernels::advanced(target.result, destination.row_in_array + row,
                              is_gated(epilogue.activation) ? column / 2 : column, epilogue);
        if (only_rounds) {
          sum_into({static_cast<std::byte*>(place.out), epilogue.out_dtype}, count);
        } else {
          if (!has_blocks) sum_into(tile, count);
          kernels::apply_epilogue(epilogue, {sums, kTileColumns, 1, column, count}, place);
        }
      }
    }
  }
}

}  // namespace plait
