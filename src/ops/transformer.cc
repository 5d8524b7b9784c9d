#include "ops/transformer.h"

#include <cstring>
#include <vector>

#include "core/device.h"
#include "core/fail.h"
#include "kernels/attention.h"
#include "kernels/row_math.h"
#include "ops/array_forms.h"
#include "ops/over_rows.h"

namespace plait {
namespace {

std::byte* element_at(const TensorView& view, std::initializer_list<int64_t> index) {
  int64_t offset = 0;
  for (int axis = 0; const int64_t i : index) offset += i * view.strides[axis++];
  return view.as<std::byte>() + offset * size_of(view.dtype);
}

// Checks an array, and gives it a contiguous last axis. A first axis of 1 is broadcast.
TensorView expect(std::string_view operation, std::string_view argument, const TensorView& given,
                  DType dtype, const Dims& shape, Scratch& scratch) {
  check_on_cpu(operation, argument, given);
  Dims broadcast = shape;
  if (shape.size() > 1) broadcast[0] = 1;
  if (given.dtype != dtype || (given.shape != shape && given.shape != broadcast)) {
    fail("{}: {} must be {} {}, not {} {}", operation, argument, name_of(dtype), to_string(shape),
         name_of(given.dtype), to_string(given.shape));
  }
  TensorView view = given.strides.back() == 1 ? given : as_dense(given, scratch);
  if (view.shape != shape) view.strides[0] = 0;
  return view;
}

void check_axes(std::string_view operation, std::string_view argument, const TensorView& view,
                int axes) {
  check_on_cpu(operation, argument, view);
  check_float(operation, argument, view.dtype);
  if (view.shape.size() != axes) {
    fail("{}: {} must have {} axes, not shape {}", operation, argument, axes,
         to_string(view.shape));
  }
}

class RowNorm {
 public:
  RowNorm(std::string_view operation, const RmsNorm& norm, int64_t width) : eps_(norm.eps) {
    check_float(operation, "the norm's weight", norm.weight.dtype);
    weight_ =
        expect(operation, "the norm's weight", norm.weight, norm.weight.dtype, {width}, copy_);
  }
  void apply(const void* row, void* out, DType dtype) const {
    kernels::rms_norm(row, out, dtype, weight_.data, weight_.dtype, weight_.shape[0], eps_);
  }

 private:
  Scratch copy_;
  TensorView weight_;
  float eps_;
};

// The query heads that share a key head, in tiles of nearly equal size.
std::vector<Range> tiles_of(int64_t heads, const AttendOptions& options) {
  std::vector<Range> tiles;
  for (int64_t begin = 0; begin < heads;) {
    const int64_t end = std::min(
        round_up(begin + options.offset + 1, options.queries_per_key) - options.offset, heads);
    const int64_t parts = ceil_div(end - begin, kernels::kMaxHeadsOfTile);
    for (int64_t part = 0; part < parts; ++part) {
      const Range tile = split(end - begin, parts, part);
      tiles.push_back({begin + tile.begin, begin + tile.end});
    }
    begin = end;
  }
  return tiles;
}

// From the first visible position to the last, as a static cache is mostly empty.
Range visible_span(const bool* visible, int64_t positions) {
  Range span{0, positions};
  while (visible != nullptr && span.size() > 0 && !visible[span.end - 1]) --span.end;
  while (visible != nullptr && span.size() > 0 && !visible[span.begin]) ++span.begin;
  return span;
}

}  // namespace

Tensor rms_norm(const TensorView& x, const RmsNorm& norm) {
  check_on_cpu("rms_norm", "x", x);
  check_float("rms_norm", "x", x.dtype);
  if (x.shape.empty()) fail("rms_norm: x is a scalar");
  const int64_t width = x.shape.back();
  const RowNorm each("rms_norm", norm, width);
  Tensor result = empty(x.shape, x.dtype);
  if (x.size() == 0) return result;
  Scratch copy;
  const Rows rows = as_rows(x, copy);
  const int64_t size = size_of(x.dtype);
  over_rows(x.size() / width, width, [&](Range some) {
    for (int64_t row = some.begin; row < some.end; ++row) {
      each.apply(static_cast<const std::byte*>(rows.data) + row * rows.stride * size,
                 result.as<std::byte>() + row * width * size, x.dtype);
    }
  });
  return result;
}

std::array<Tensor, 3> split_heads(const TensorView& given_x, const TensorView& given_cos,
                                  const TensorView& given_sin, const HeadOptions& options) {
  constexpr std::string_view kName = "split_heads";
  check_axes(kName, "x", given_x, 3);
  check_axes(kName, "cos", given_cos, 3);
  const DType dtype = given_x.dtype;
  const int64_t batch = given_x.shape[0];
  const int64_t tokens = given_x.shape[1];
  const int64_t columns = given_x.shape[2];
  const int64_t width = given_cos.shape[2];
  const int64_t key_heads = width == 0 ? 0 : (columns / width - options.query_heads) / 2;
  if (width % 2 != 0 || options.query_heads < 1 || key_heads < 1 ||
      (options.query_heads + 2 * key_heads) * width != columns) {
    fail("{}: {} columns are not {} query heads, with keys and values, of the even width {}", kName,
         columns, options.query_heads, width);
  }
  std::array<Scratch, 3> copies;
  const TensorView x = expect(kName, "x", given_x, dtype, given_x.shape, copies[0]);
  const TensorView cos = expect(kName, "cos", given_cos, dtype, {batch, tokens, width}, copies[1]);
  const TensorView sin = expect(kName, "sin", given_sin, dtype, {batch, tokens, width}, copies[2]);
  std::array<std::optional<RowNorm>, 2> norms;
  if (options.query_norm) norms[0].emplace(kName, *options.query_norm, width);
  if (options.key_norm) norms[1].emplace(kName, *options.key_norm, width);

  std::array results{empty({batch, options.query_heads, tokens, width}, dtype),
                     empty({batch, key_heads, tokens, width}, dtype),
                     empty({batch, key_heads, tokens, width}, dtype)};
  const int64_t head_bytes = width * size_of(dtype);
  over_rows(batch * tokens, columns, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t sequence = row / tokens;
      const int64_t token = row % tokens;
      const std::byte* from = element_at(x, {sequence, token});
      for (size_t kind = 0; kind < results.size(); ++kind) {
        for (int64_t head = 0; head < results[kind].shape[1]; ++head, from += head_bytes) {
          std::byte* out = element_at(results[kind], {sequence, head, token});
          if (kind == norms.size()) {
            std::memcpy(out, from, head_bytes);
            continue;
          }
          if (norms[kind]) norms[kind]->apply(from, out, dtype);
          kernels::rotate_head(norms[kind] ? out : from, element_at(cos, {sequence, token}),
                               element_at(sin, {sequence, token}), out, dtype, width);
        }
      }
    }
  });
  return results;
}

Tensor attend(const TensorView& queries, const TensorView& given_keys,
              const TensorView& given_values, const AttendOptions& options) {
  constexpr std::string_view kName = "attend";
  check_axes(kName, "queries", queries, 4);
  check_axes(kName, "keys", given_keys, 4);
  if (queries.shape[2] != 1) fail("{}: it takes one token, not {}", kName, queries.shape[2]);
  if (options.offset < 0 || options.offset >= options.queries_per_key) {
    fail("{}: the offset {} is not below the {} queries of a key", kName, options.offset,
         options.queries_per_key);
  }
  const DType dtype = queries.dtype;
  const int64_t batch = queries.shape[0];
  const int64_t heads = queries.shape[1];
  const int64_t width = queries.shape[3];
  const int64_t positions = given_keys.shape[2];
  const Dims cached{batch, ceil_div(options.offset + heads, options.queries_per_key), positions,
                    width};
  std::array<Scratch, 4> copies;
  const TensorView keys = expect(kName, "keys", given_keys, dtype, cached, copies[0]);
  const TensorView values = expect(kName, "values", given_values, dtype, cached, copies[1]);
  const float* floats = as_floats(kName, "queries", queries, copies[2]);
  std::optional<TensorView> mask = options.visible;
  if (mask)
    mask = expect(kName, "visible", *mask, DType::boolean, {batch, 1, 1, positions}, copies[3]);

  Tensor result = empty({batch, 1, heads * width}, dtype);
  const std::vector<Range> tiles = tiles_of(heads, options);
  over_rows(batch * std::ssize(tiles), 2 * positions * width, [&](Range tasks) {
    Scratch workspace;
    auto* scores = reinterpret_cast<float*>(
        workspace.reserve(kernels::kMaxHeadsOfTile * positions * size_of(DType::float32)));
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t sequence = task / std::ssize(tiles);
      const Range tile = tiles[task % std::ssize(tiles)];
      const int64_t key_head = (tile.begin + options.offset) / options.queries_per_key;
      const auto* visible = mask ? reinterpret_cast<bool*>(element_at(*mask, {sequence})) : nullptr;
      const Range span = visible_span(visible, positions);
      std::byte* out = element_at(result, {sequence, 0, tile.begin * width});
      if (span.size() == 0) {
        std::memset(out, 0, tile.size() * width * size_of(dtype));
        continue;
      }
      kernels::attend({.dtype = dtype,
                       .heads = static_cast<int>(tile.size()),
                       .width = width,
                       .positions = span.size(),
                       .scale = options.scale,
                       .queries = floats + (sequence * heads + tile.begin) * width,
                       .keys = element_at(keys, {sequence, key_head, span.begin}),
                       .key_stride = keys.strides[2],
                       .values = element_at(values, {sequence, key_head, span.begin}),
                       .value_stride = values.strides[2],
                       .visible = visible != nullptr ? visible + span.begin : nullptr,
                       .scores = scores,
                       .out = out});
    }
  });
  return result;
}

}  // namespace plait
