#include "kernels/cuda/weights.h"

#include <vector>

#include "kernels/cuda/small_kernels.h"
#include "kernels/packing.h"
#include "platform/gpu.h"

namespace plait::cuda {
namespace {

using kernels::Weights;

int64_t groups_of(const Weights& weights) {
  return weights.format.group_size != 0 ? weights.segments().count : 1;
}

int64_t factors_of(const Weights& weights) {
  return kernels::is_quantised(weights.format.kind)
             ? weights.experts * weights.columns * groups_of(weights)
             : 0;
}

// Even an empty sum needs a K that the libraries take.
int64_t padded(int64_t extent) { return round_up(std::max<int64_t>(extent, 1), kWeightPadding); }

// A packed weight and its memory, which holds the values, the scales and the offsets.
struct Packed : Weights {
  Packed(const Weights& source, int gpu) : Weights(source) {
    packed = true;
    device = gpu;
    depth_stride = size_of(kernels::plain_dtype(format.kind));
    column_stride = padded(depth) * depth_stride / (format.kind == WeightKind::int4 ? 2 : 1);
    expert_stride = padded(columns) * column_stride;
    memory = driver().allocate(device, std::max<int64_t>(bytes_of(*this), 1));
    data = static_cast<std::byte*>(memory.get());
    const auto* factors = reinterpret_cast<const float*>(data + experts * expert_stride);
    column_scales = kernels::is_quantised(format.kind) ? factors : nullptr;
    column_offsets = format.has_offsets ? factors + factors_of(*this) : nullptr;
  }

  Handle memory;
};

void write_value(WeightKind kind, float value, std::byte* row, int64_t k) {
  if (kind == WeightKind::float32) {
    reinterpret_cast<float*>(row)[k] = value;
  } else if (kind == WeightKind::bfloat16) {
    reinterpret_cast<BFloat16*>(row)[k] = BFloat16(value);
  } else if (kind == WeightKind::float16) {
    reinterpret_cast<Float16*>(row)[k] = Float16(value);
  } else if (kind == WeightKind::fp8) {
    row[k] = std::byte{Float8E4M3(value).bits};
  } else if (kind == WeightKind::int8) {
    row[k] = static_cast<std::byte>(static_cast<int8_t>(value));
  } else {
    row[k / 2] |= static_cast<std::byte>((static_cast<int>(value) + 8) << 4 * (k % 2));
  }
}

}  // namespace

std::shared_ptr<const Weights> pack_floats(const Weights& plain) {
  const auto result = std::make_shared<Packed>(plain, plain.device);
  const Matrix to(result->data, result->column_stride, kernels::plain_dtype(plain.format.kind));
  launch(expansion(plain, to, padded(plain.columns), padded(plain.depth)), plain.device);
  // Any stream may use it from now on.
  driver().synchronize(plain.device);
  return result;
}

std::shared_ptr<const Weights> upload(const Weights& packed, int device) {
  const auto result = std::make_shared<Packed>(packed, device);
  std::vector<std::byte> bytes(bytes_of(*result));
  auto* scales = reinterpret_cast<float*>(bytes.data() + result->experts * result->expert_stride);
  const int64_t groups = groups_of(packed);
  const int64_t factors = factors_of(packed);
  kernels::unpack_weights(packed, [&](const kernels::UnpackedRun& run) {
    std::byte* row =
        bytes.data() + run.expert * result->expert_stride + run.row * result->column_stride;
    for (size_t k = 0; k < run.values.size(); ++k) {
      write_value(packed.format.kind, run.values[k], row, run.first + static_cast<int64_t>(k));
    }
    if (factors == 0) return;
    const int64_t group = groups > 1 ? run.first / packed.format.group_size : 0;
    float* scale = scales + (run.expert * packed.columns + run.row) * groups + group;
    *scale = run.scale;
    if (packed.format.has_offsets) scale[factors] = run.offset;
  });
  transfer(result->memory.get(), bytes.data(), std::ssize(bytes), device);
  return result;
}

Convert expansion(const Weights& weights, const Matrix& to, int64_t rows, int64_t columns) {
  const DType dtype = kernels::plain_dtype(weights.format.kind);
  const int64_t group_size = weights.format.group_size;
  return {.rows = weights.experts * rows,
          .columns = columns,
          .to = to,
          .rows_of_expert = rows,
          .from = {weights.data, weights.column_stride, dtype},
          .from_rows = weights.columns,
          .from_columns = weights.depth,
          .column_stride = weights.depth_stride / size_of(dtype),
          .expert_stride = weights.expert_stride,
          .is_int4 = weights.format.kind == WeightKind::int4,
          .scales = group_size != 0 ? weights.column_scales : nullptr,
          .offsets = weights.column_offsets,
          .groups = groups_of(weights),
          .group_size = group_size != 0 ? static_cast<int32_t>(group_size) : INT32_MAX};
}

void dequantise(const Weights& packed, float* values) {
  const int64_t bytes = packed.experts * packed.columns * packed.depth * 4;
  const Handle memory = temporary(packed.device, bytes);
  Convert job = expansion(packed, {memory.get(), packed.depth * 4, DType::float32}, packed.columns,
                          packed.depth);
  job.scales = packed.column_scales;
  launch(job, packed.device);
  transfer(values, memory.get(), bytes, packed.device);
}

int64_t bytes_of(const Weights& packed) {
  return packed.experts * packed.expert_stride +
         factors_of(packed) * (packed.format.has_offsets ? 8 : 4);
}

}  // namespace plait::cuda
