#include "plait/weights.h"

#include <cmath>

#include "core/fail.h"
#include "kernels/cuda/weights.h"
#include "kernels/packing.h"
#include "ops/array_forms.h"
#include "ops/gpu_arrays.h"
#include "plait/reorder.h"

namespace plait {
namespace {

constexpr int kFp8BlockShift = 7;
constexpr int64_t kFp8Block = 1 << kFp8BlockShift;

kernels::Weights checked_plain(std::string_view operation, const TensorView& weight, bool gated) {
  if (weight.shape.size() != 2 && weight.shape.size() != 3) {
    fail("{}: weight must be [N, K] or [L, N, K], not {}", operation, to_string(weight.shape));
  }
  const kernels::Weights plain = kernels::plain_weights(weight, gated);
  if (gated && plain.columns % 2 != 0) {
    fail("{}: a gated weight needs an even number of rows, not {}", operation, plain.columns);
  }
  return plain;
}

kernels::WeightFormat checked_format(std::string_view operation, WeightKind kind, int64_t depth,
                                     std::optional<int64_t> group_size,
                                     std::optional<DType> activations) {
  if (group_size && *group_size < 1) {
    fail("{}: group_size must be positive, not {}", operation, *group_size);
  }
  if (activations && *activations != DType::int8) {
    fail("{}: activations must be int8 or none, not {}", operation, name_of(*activations));
  }
  if (activations && !kernels::is_integer(kind)) {
    fail("{}: int8 activations need int8 or int4 weights, not {}", operation, name_of(kind));
  }
  return {.kind = kind,
          .quantises_x = activations.has_value(),
          .group_size = std::min(group_size.value_or(0), std::max<int64_t>(depth, 1))};
}

// Finds which of the allowed shapes a scale or offset has. Sets group_size for fp8's blocks.
kernels::Factors checked_factors(std::string_view argument, const TensorView& array,
                                 const kernels::Weights& plain, int64_t& group_size,
                                 Scratch& scratch) {
  const int skipped = plain.has_expert_axis && !array.shape.empty() ? 1 : 0;
  const Dims shape(std::span(array.shape.begin() + skipped, array.shape.end()));
  const Dims grouped{plain.columns, group_size != 0 ? ceil_div(plain.depth, group_size) : 1};
  const Dims blocked{ceil_div(plain.columns, kFp8Block), ceil_div(plain.depth, kFp8Block)};
  const int64_t block_depth = std::clamp<int64_t>(plain.depth, 1, kFp8Block);
  const bool is_fp8 = plain.format.kind == WeightKind::fp8;
  const bool has_experts = skipped == 0 || array.shape[0] == plain.experts;

  kernels::Factors factors;
  if (has_experts && shape == Dims{plain.columns}) {
    factors.row_stride = 1;
  } else if (has_experts && shape == grouped) {
    factors = {.row_stride = grouped[1], .group_stride = grouped[1] > 1 ? 1 : 0};
  } else if (has_experts && is_fp8 && shape == blocked &&
             (group_size == 0 || group_size == block_depth)) {
    factors = {.row_stride = blocked[1], .group_stride = 1, .row_shift = kFp8BlockShift};
    group_size = block_depth;
  } else if (!has_experts || !(shape.empty() || shape == Dims{1})) {
    fail("pack: {} has shape {}, but N = {} and K = {} allow [], [{}]{}{}{}", argument,
         to_string(array.shape), plain.columns, plain.depth, plain.columns,
         group_size != 0 ? ", " + to_string(grouped) : ", [N, groups] with group_size",
         is_fp8 ? ", " + to_string(blocked) : "",
         plain.has_expert_axis ? fmt::format(", each after a leading {}", plain.experts) : "");
  }
  factors.expert_stride = skipped != 0 && plain.experts > 0 ? array.size() / plain.experts : 0;
  factors.values = as_floats("pack", argument, array, scratch);
  const float* end = factors.values + array.size();
  const float* bad = std::find_if(factors.values, end, [](float v) { return !std::isfinite(v); });
  if (bad != end) fail("pack: {} must be finite, but holds {}", argument, *bad);
  return factors;
}

// The first int4 that is out of range or fp8 that is NaN, or else null.
const int8_t* find_refused(const int8_t* bytes, int64_t count, WeightKind kind) {
  constexpr int64_t kStretch = 64;  // a loop of constant length is vectorised
  const auto is_refused = [kind](int8_t value) -> uint8_t {
    return kind == WeightKind::int4 ? static_cast<uint8_t>(value + 8) >> 4
                                    : ((value & 0x7F) + 1) & 0x80;
  };
  int64_t first = 0;
  for (; first + kStretch <= count; first += kStretch) {
    uint8_t any = 0;
    for (int64_t i = 0; i < kStretch; ++i) any |= is_refused(bytes[first + i]);
    if (any != 0) break;
  }
  const int8_t* found = std::find_if(bytes + first, bytes + count, is_refused);
  return found != bytes + count ? found : nullptr;
}

void check_values(const TensorView& weight, WeightKind kind) {
  if (kind == WeightKind::int8) return;
  const Tensor dense = dense_copy_unless_dense(weight);
  const int8_t* bad = find_refused(dense.as<int8_t>(), dense.size(), kind);
  if (bad == nullptr) return;
  const int64_t row = (bad - dense.as<int8_t>()) / weight.shape.back();
  if (kind == WeightKind::fp8) fail("pack: weight holds NaN, in row {}", row);
  fail("pack: with bits=4 weight must hold values from -8 to 7, but row {} holds {}", row,
       int{*bad});
}

PackedWeight pack_quantised(const TensorView& weight, const PackOptions& options) {
  kernels::Weights plain = checked_plain("pack", weight, options.gated);
  if (!options.scale) fail("pack: a weight of {} needs a scale", name_of(weight.dtype));
  kernels::WeightFormat& format = plain.format;
  format = checked_format("pack", options.bits == 4 ? WeightKind::int4 : format.kind, plain.depth,
                          options.group_size, options.activations);
  Scratch scale_copy;
  Scratch offset_copy;
  const kernels::Factors scales =
      checked_factors("scale", *options.scale, plain, format.group_size, scale_copy);
  kernels::Factors offsets;
  if (options.offset) {
    offsets = checked_factors("offset", *options.offset, plain, format.group_size, offset_copy);
  }
  format.has_offsets = options.offset.has_value();
  format.short_scales = format.group_size != 0 && options.scale->dtype == DType::bfloat16;
  check_values(weight, format.kind);
  return PackedWeight(kernels::pack_weights(plain, scales, offsets));
}

}  // namespace

PackedWeight pack(const TensorView& weight, const PackOptions& options) {
  if (weight.is_on_gpu() && (options.layout || !is_kernel_float(weight.dtype))) {
    return pack_through_cpu(weight, options);
  }
  if (options.layout) {
    const Dims& shape = options.layout->shape();
    if (shape.size() != 2) fail("pack: the layout must be of [N, K], not {}", to_string(shape));
    if (weight.size() < options.layout->size()) {
      fail("pack: weight has {} elements but its layout needs {}", weight.size(),
           options.layout->size());
    }
    const Tensor rows = reorder(weight, *options.layout, Layout::named("row_major", shape));
    PackOptions rest = options;
    rest.layout.reset();
    return pack({rows.data, rows.dtype, shape}, rest);
  }
  if (options.bits != 8 && (options.bits != 4 || weight.dtype != DType::int8)) {
    fail("pack: bits must be 8, or 4 with an int8 array, not {} with {}", options.bits,
         name_of(weight.dtype));
  }
  if (weight.dtype == DType::int8 || weight.dtype == DType::float8_e4m3) {
    return pack_quantised(weight, options);
  }
  if (!is_kernel_float(weight.dtype)) {
    fail("pack: weight must be float32, bfloat16, float16, int8 or float8_e4m3fn, not {}",
         name_of(weight.dtype));
  }
  if (options.scale || options.offset || options.group_size || options.activations) {
    fail(
        "pack: scale, offset, group_size and activations are for int8 and fp8, but weight is {}; "
        "see quantize",
        name_of(weight.dtype));
  }
  const kernels::Weights plain = checked_plain("pack", weight, options.gated);
  return PackedWeight(weight.is_on_gpu() ? cuda::pack_floats(plain)
                                         : kernels::pack_weights(plain, {}, {}));
}

PackedWeight quantize(const TensorView& weight, WeightKind kind, const QuantizeOptions& options) {
  if (weight.is_on_gpu()) return quantize_through_cpu(weight, kind, options);
  if (!kernels::is_quantised(kind)) {
    fail("quantize: kind must be int8, int4 or fp8, not {}", name_of(kind));
  }
  check_float("quantize", "weight", weight.dtype);
  kernels::Weights plain = checked_plain("quantize", weight, options.gated);
  kernels::WeightFormat format =
      checked_format("quantize", kind, plain.depth, options.group_size, options.activations);
  format.short_scales = format.group_size != 0;
  Tensor dense;
  if (plain.depth_stride != size_of(weight.dtype)) {
    dense = dense_copy_unless_dense(weight);
    plain = kernels::plain_weights(dense, options.gated);
  }
  return PackedWeight(kernels::quantise_weights(plain, format));
}

Dims PackedWeight::shape() const {
  const kernels::Weights& w = *weights_;
  return w.has_expert_axis ? Dims{w.experts, w.columns, w.depth} : Dims{w.columns, w.depth};
}

WeightKind PackedWeight::kind() const { return weights_->format.kind; }

std::optional<int64_t> PackedWeight::group_size() const {
  const int64_t size = weights_->format.group_size;
  return size != 0 ? std::optional(size) : std::nullopt;
}

std::optional<DType> PackedWeight::activations() const {
  return weights_->format.quantises_x ? std::optional(DType::int8) : std::nullopt;
}

bool PackedWeight::gated() const { return weights_->gated; }

int64_t PackedWeight::bytes() const {
  const kernels::Weights& w = *weights_;
  if (w.device != kCpu) return cuda::bytes_of(w);
  const int64_t tables = (w.column_scales != nullptr) + (w.column_offsets != nullptr);
  return w.experts * (w.expert_stride + tables * w.panels() * kernels::kPanelColumns * 4);
}

Tensor PackedWeight::dequantize() const {
  Tensor values = empty(shape(), DType::float32);
  (weights_->device == kCpu ? kernels::dequantise_weights : cuda::dequantise)(*weights_,
                                                                              values.as<float>());
  return values;
}

}  // namespace plait
