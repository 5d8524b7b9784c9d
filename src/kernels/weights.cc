#include "kernels/weights.h"

#include <array>

#include "core/names.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, kWeightKindCount> kNames{"float32", "bfloat16", "float16",
                                                                "int8",    "int4",     "fp8"};
constexpr std::array<std::string_view, 3> kShortNames{"fp32", "bf16", "fp16"};

}  // namespace

std::string_view name_of(WeightKind kind) { return kNames[static_cast<size_t>(kind)]; }

WeightKind parse_weight_kind(std::string_view name) {
  for (size_t i = 0; i < kShortNames.size(); ++i) {
    if (kShortNames[i] == name) return static_cast<WeightKind>(i);
  }
  return static_cast<WeightKind>(index_of_name("kind of weight", name, kNames));
}

namespace kernels {

Segments::Segments(const WeightFormat& format, int64_t total_depth, int64_t segment_depth)
    : total_depth(total_depth), depth(std::min(total_depth, segment_depth)) {
  const int shift = log2_line_depth(format.kind);
  const auto lines_for = [shift](int64_t elements) {
    return (elements + (1 << shift) - 1) >> shift;
  };
  if (total_depth > depth) count = ceil_div(total_depth, depth);
  lines = lines_for(depth);
  bytes = format.header_bytes() + lines * kLineBytes;
  last_lines = lines_for(range(count - 1).size());
}

Weights plain_weights(const TensorView& array, bool gated) {
  auto kind = WeightKind::float32;
  while (kind != WeightKind::fp8 && plain_dtype(kind) != array.dtype) {
    kind = static_cast<WeightKind>(static_cast<int>(kind) + 1);
  }
  const int axes = array.shape.size();
  const int64_t size = size_of(array.dtype);
  // The stride of an axis of length 1 means nothing, so it counts as contiguous.
  const auto stride = [&](int axis) {
    return array.shape[axis] > 1 ? array.strides[axis] * size : size;
  };
  return {.format = {.kind = kind},
          .gated = gated,
          .has_expert_axis = axes == 3,
          .device = array.device,
          .experts = axes == 3 ? array.shape[0] : 1,
          .columns = array.shape[axes - 2],
          .depth = array.shape[axes - 1],
          .data = array.as<const std::byte>(),
          .expert_stride = axes == 3 ? stride(0) : 0,
          .column_stride = stride(axes - 2),
          .depth_stride = stride(axes - 1)};
}

int64_t padded_panel_stride(int64_t bytes) {
  // Panels that are read side by side must not fall into the same sets of the cache.
  const int64_t stride = round_up(bytes, kLineBytes);
  return stride != 0 && stride % (2 * kKiB) == 0 ? stride + 3 * kLineBytes : stride;
}

}  // namespace kernels
}  // namespace plait
