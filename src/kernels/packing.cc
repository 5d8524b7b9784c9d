#include "kernels/packing.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/fail.h"
#include "kernels/panels.h"
#include "kernels/rows.h"
#include "kernels/tiling.h"
#include "platform/memory.h"
#include "platform/numa.h"
#include "platform/parallel.h"

namespace plait::kernels {
namespace {

// Calls body(expert, panel) for every panel.
void for_each_panel(const Weights& weights, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t count = weights.experts * weights.panels();
  const int threads =
      threads_for(static_cast<double>(count * kPanelColumns * weights.depth), num_threads());
  parallel_for(threads, [&](int thread) {
    const Range share = split(count, threads, thread);
    for (int64_t i = share.begin; i < share.end; ++i) {
      body(i / weights.panels(), i % weights.panels());
    }
  });
}

// A packed weight and its memory.
class PanelWriter {
 public:
  PanelWriter(const Weights& plain, const WeightFormat& format) : weights(plain) {
    weights.format = format;
    weights.packed = true;
    segments_ = weights.segments();
    weights.column_stride =
        padded_panel_stride((segments_.count - 1) * segments_.bytes + format.header_bytes() +
                            segments_.last_lines * kLineBytes);
    const Dims shape{weights.experts, weights.panels(), weights.column_stride};
    const int64_t bytes = TensorView(nullptr, DType::uint8, shape).bytes();
    weights.expert_stride = weights.panels() * weights.column_stride;
    memory_ = allocate_lasting(bytes);
    spread_over_nodes(memory_.get(), weights.experts * weights.panels(), weights.column_stride,
                      num_threads());
    weights.data = static_cast<std::byte*>(memory_.get());
    if (is_quantised(format.kind) && format.group_size == 0) {
      scales_.resize(weights.experts * weights.panels() * kPanelColumns);
      offsets_.resize(format.has_offsets ? scales_.size() : 0);
      weights.column_scales = scales_.data();
      weights.column_offsets = format.has_offsets ? offsets_.data() : nullptr;
    }
  }

  // Fills a panel from panel `source_panel` of one expert of a plain source, and its factors.
  void write(int64_t expert, int64_t panel, const Weights& source, int64_t source_expert,
             int64_t source_panel, const Factors& scales, const Factors& offsets) {
    const WeightFormat& format = weights.format;
    const int64_t index = expert * weights.panels() + panel;
    std::byte* place = static_cast<std::byte*>(memory_.get()) + index * weights.column_stride;
    const Range panels{source_panel, source_panel + 1};
    const Range rows = source.rows_of_panel(source_panel);
    // With K = 0 there is one segment, but no group.
    const bool has_factors = weights.depth > 0 || format.group_size == 0;
    const auto write_factors = [&](const Factors& factors, int64_t group, bool are_short,
                                   void* to) {
      float values[kPanelColumns] = {};
      for (int64_t row = rows.begin; row < rows.end && has_factors; ++row) {
        values[row - rows.begin] = factors.at(source_expert, row, group);
      }
      if (!are_short) {
        std::memcpy(to, values, sizeof(values));
        return;
      }
      // They are bfloat16 values already.
      for (int i = 0; i < kPanelColumns; ++i) {
        static_cast<uint16_t*>(to)[i] = std::bit_cast<uint32_t>(values[i]) >> 16;
      }
    };

    if (format.group_size == 0) {
      pack_lines(source, source_expert, panels, {0, weights.depth}, place, 0);
      if (!scales_.empty()) write_factors(scales, 0, false, &scales_[index * kPanelColumns]);
      if (!offsets_.empty()) write_factors(offsets, 0, false, &offsets_[index * kPanelColumns]);
      return;
    }
    for (int64_t group = 0; group < segments_.count; ++group, place += segments_.bytes) {
      write_factors(scales, group, format.short_scales, place);
      if (format.has_offsets) write_factors(offsets, group, false, place + format.scale_bytes());
      pack_lines(source, source_expert, panels, segments_.range(group),
                 place + format.header_bytes(), 0);
    }
  }

  void copy(const Weights& packed) {
    std::memcpy(memory_.get(), packed.data, packed.experts * packed.expert_stride);
    std::copy_n(packed.column_scales, scales_.size(), scales_.data());
    std::copy_n(packed.column_offsets, offsets_.size(), offsets_.data());
  }

  Weights weights;

 private:
  Segments segments_;
  std::shared_ptr<void> memory_;
  std::vector<float> scales_;
  std::vector<float> offsets_;
};

template <typename T>
float read(const std::byte* place, int64_t index) {
  return static_cast<float>(reinterpret_cast<const T*>(place)[index]);
}

// Element k of a line's column.
float element_of(WeightKind kind, const std::byte* line, int64_t column, int64_t k) {
  switch (kind) {
    case WeightKind::float32:
      return read<float>(line, column);
    case WeightKind::bfloat16:
      return read<BFloat16>(line, 2 * column + k);
    case WeightKind::float16:
      return read<Float16>(line, k * kPanelColumns + column);
    case WeightKind::int8:
      return read<uint8_t>(line, 4 * column + k) - 128;
    case WeightKind::int4:
      return static_cast<float>((std::to_integer<int>(line[4 * column + k % 4]) >> (k & 4) & 15) -
                                8);
    case WeightKind::fp8:
      break;
  }
  return read<Float8E4M3>(line, k * kPanelColumns + column);
}

}  // namespace

std::shared_ptr<const Weights> pack_weights(const Weights& plain, const Factors& scales,
                                            const Factors& offsets) {
  const auto writer = std::make_shared<PanelWriter>(plain, plain.format);
  for_each_panel(plain, [&](int64_t expert, int64_t panel) {
    writer->write(expert, panel, plain, expert, panel, scales, offsets);
  });
  return {writer, &writer->weights};
}

std::shared_ptr<const Weights> quantise_weights(const Weights& plain, const WeightFormat& format) {
  const auto writer = std::make_shared<PanelWriter>(plain, format);
  const int64_t group =
      format.group_size != 0 ? format.group_size : std::max<int64_t>(plain.depth, 1);
  const int64_t groups = std::max<int64_t>(ceil_div(plain.depth, group), 1);
  const int64_t stride = padded_panel_stride(plain.depth);
  for_each_panel(plain, [&](int64_t expert, int64_t panel) {
    const Range rows = plain.rows_of_panel(panel);
    Scratch scratch;
    std::byte* quantised = scratch.reserve(kPanelColumns * (stride + groups * 4));
    auto* scales = reinterpret_cast<float*>(quantised + kPanelColumns * stride);
    for (int64_t i = 0; i < rows.size(); ++i) {
      float* row_scales = scales + i * groups;
      row_scales[0] = 0;  // for K = 0
      quantise_row(
          plain.data + expert * plain.expert_stride + (rows.begin + i) * plain.column_stride,
          plain_dtype(plain.format.kind), plain.depth, group, format.kind, format.short_scales,
          quantised + i * stride, row_scales);
      if (std::any_of(row_scales, row_scales + groups, [](float s) { return std::isnan(s); })) {
        fail("quantize: weight has a value that is not finite, in row {}{}", rows.begin + i,
             plain.has_expert_axis ? fmt::format(" of expert {}", expert) : "");
      }
    }
    const Weights source{.format = format,
                         .columns = rows.size(),
                         .depth = plain.depth,
                         .data = quantised,
                         .column_stride = stride,
                         .depth_stride = 1};
    writer->write(expert, panel, source, 0, 0, {scales, 0, groups, 1}, {});
  });
  return {writer, &writer->weights};
}

std::shared_ptr<const Weights> copy_weights(const Weights& packed) {
  const auto writer = std::make_shared<PanelWriter>(packed, packed.format);
  writer->copy(packed);
  return {writer, &writer->weights};
}

void unpack_weights(const Weights& packed, FunctionRef<void(const UnpackedRun&)> visit) {
  const WeightFormat& format = packed.format;
  const Segments segments = packed.segments();
  const int shift = log2_line_depth(format.kind);
  for_each_panel(packed, [&](int64_t expert, int64_t panel) {
    const int64_t index = expert * packed.panels() + panel;
    const Range rows = packed.rows_of_panel(panel);
    std::vector<float> values;
    for (int64_t segment = 0; segment < segments.count; ++segment) {
      const std::byte* header =
          packed.data + index * packed.column_stride + segment * segments.bytes;
      const std::byte* lines = header + format.header_bytes();
      const Range range = segments.range(segment);
      values.resize(range.size());
      for (int64_t column = 0; column < rows.size(); ++column) {
        UnpackedRun run{expert, rows.begin + column, range.begin, values};
        if (format.group_size != 0) {
          run.scale =
              format.short_scales ? read<BFloat16>(header, column) : read<float>(header, column);
          if (format.has_offsets) run.offset = read<float>(header + format.scale_bytes(), column);
        } else if (is_quantised(format.kind)) {
          run.scale = packed.column_scales[index * kPanelColumns + column];
          if (format.has_offsets) {
            run.offset = packed.column_offsets[index * kPanelColumns + column];
          }
        }
        for (int64_t k = 0; k < range.size(); ++k) {
          const std::byte* line = lines + (k >> shift) * kLineBytes;
          values[k] = element_of(format.kind, line, column, k & ((1 << shift) - 1));
        }
        visit(run);
      }
    }
  });
}

void dequantise_weights(const Weights& packed, float* values) {
  unpack_weights(packed, [&](const UnpackedRun& run) {
    float* to = values + (run.expert * packed.columns + run.row) * packed.depth + run.first;
    for (const float value : run.values) *to++ = (value + run.offset) * run.scale;
  });
}

}  // namespace plait::kernels
