#pragma once

#include "core/arithmetic.h"
#include "plait/linear.h"
#include "support.h"

namespace plait {

inline double activated(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::silu:
    case Activation::swiglu:
      return x / (1 + std::exp(-x));
    case Activation::gelu_tanh:
      return x / (1 + std::exp(-2 * std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    default:
      return x * std::erfc(-x / std::sqrt(2.0)) / 2;
  }
}

// A random linear layer with any of the options, and its result in float64.
class Layer {
 public:
  struct Sizes {
    int64_t rows, columns, depth;
    int64_t experts = 0;  // 0: the weight has no such axis
  };

  Layer(Random& random, const Sizes& sizes, bool may_be_plain) : sizes_(sizes) {
    options.activation = static_cast<Activation>(random.one_in(2) ? 0 : random.between(1, 6));
    if (is_gated(options.activation)) sizes_.columns = round_up(sizes.columns, 2);
    make_weights(random, may_be_plain);
    make_x(random);
    const Dims shape{sizes.rows, sizes_.columns / (is_gated(options.activation) ? 2 : 1)};
    if (x.dtype == DType::int8 && !packed->group_size() && random.one_in(2)) {
      options.bias = keep(random.integers(per_expert({sizes_.columns}), DType::int32, -9999, 9999));
    } else if (random.one_in(2)) {
      options.bias = keep(random.reals(per_expert({sizes_.columns}), random.pick(kFloatTypes)));
    }
    if (random.one_in(3)) options.residual = keep(random.reals(shape, random.pick(kFloatTypes)));
    if (random.one_in(2)) options.out_dtype = random.pick(kFloatTypes);
    if (random.one_in(2)) options.out = keep(random.array(shape, out_dtype()));
  }

  WeightView weight() const { return packed ? WeightView(*packed) : WeightView(stored_); }
  DType out_dtype() const {
    return options.out_dtype.value_or(x.dtype == DType::int8 ? DType::float32 : x.dtype);
  }

  Expected dequantised() const {
    Expected expected{weights_, weight_bounds_};
    for (double& error : expected.errors) error *= 0x1p-23;
    return expected;
  }

  // counts[e] rows meet expert e.
  Expected expected(std::span<const int64_t> counts) const {
    const std::vector<double> bias =
        options.bias ? values_of(*options.bias) : std::vector<double>();
    const std::vector<double> inputs = meaning_of_x();
    Expected expected;
    for (int64_t expert = 0, row = 0; expert < std::ssize(counts); ++expert) {
      for (const int64_t end = row + counts[expert]; row < end; ++row) {
        append_row(sums_of(inputs, bias, row, expert), expected);
      }
    }
    const auto residual = options.residual ? values_of(*options.residual) : std::vector<double>();
    for (size_t i = 0; i < expected.values.size(); ++i) {
      if (options.residual) expected.values[i] += residual[i];
      const double largest = std::abs(expected.values[i]) + expected.errors[i];
      expected.errors[i] += rounding_error(largest, DType::float32);
      expected.errors[i] += rounding_error(largest, out_dtype());
    }
    return expected;
  }

  Tensor x;
  std::optional<PackedWeight> packed;
  LinearOptions options;

 private:
  TensorView keep(const Tensor& array) { return kept_.emplace_back(array); }

  Dims per_expert(const Dims& shape) const {
    Dims whole;
    if (sizes_.experts != 0) whole.push_back(sizes_.experts);
    for (const int64_t extent : shape) whole.push_back(extent);
    return whole;
  }

  void make_weights(Random& random, bool may_be_plain) {
    const Dims shape = per_expert({sizes_.columns, sizes_.depth});
    PackOptions how{.gated = is_gated(options.activation)};
    if (random.one_in(3)) {
      stored_ = random.reals(shape, random.pick(kFloatTypes));
      weight_bounds_ = weights_ = values_of(stored_);
      for (double& bound : weight_bounds_) bound = std::abs(bound);
      if (!may_be_plain || random.one_in(2)) packed = pack(stored_, how);
      return;
    }
    const bool is_fp8 = random.one_in(5);
    how.bits = !is_fp8 && random.one_in(2) ? 4 : 8;
    const int64_t largest = int64_t{1} << (how.bits - 1);
    stored_ = is_fp8 ? random.reals(shape, DType::float8_e4m3, -128, 128)
                     : random.integers(shape, DType::int8, -largest, largest - 1);
    if (!is_fp8 && random.one_in(3)) how.activations = DType::int8;

    // One scale serves a block of this many rows and this much of K.
    int64_t block_rows = 1;
    int64_t block_depth = std::max<int64_t>(sizes_.depth, 1);
    Dims factors{sizes_.columns};
    if (is_fp8 && sizes_.depth > 128 && sizes_.columns > 2 && random.one_in(2)) {
      block_rows = block_depth = 128;
      factors = {ceil_div(sizes_.columns, 128), ceil_div(sizes_.depth, 128)};
    } else if (random.one_in(2)) {
      how.group_size = block_depth = random.pick({3, 16, 32, 32, 32, 40, 64, 128, 300});
      factors.push_back(ceil_div(sizes_.depth, block_depth));
    } else if (random.one_in(3)) {
      block_rows = std::max<int64_t>(sizes_.columns, 1);
      factors = {};
    }
    const double unit = 1.0 / static_cast<double>(largest);
    how.scale = keep(random.reals(per_expert(factors), random.pick(kFloatTypes), unit / 4, unit));
    if (random.one_in(3)) {
      how.offset = keep(random.reals(per_expert(factors), DType::float32, -8, 8));
    }
    packed = pack(stored_, how);

    const std::vector<double> scales = values_of(*how.scale);
    const auto offsets = how.offset ? values_of(*how.offset) : std::vector<double>(scales.size());
    weight_bounds_ = weights_ = values_of(stored_);
    for (int64_t i = 0; i < std::ssize(weights_); ++i) {
      const int64_t row = i / sizes_.depth;
      const int64_t block = row / sizes_.columns * ceil_div(sizes_.columns, block_rows) +
                            row % sizes_.columns / block_rows;
      const int64_t at =
          block * ceil_div(sizes_.depth, block_depth) + i % sizes_.depth / block_depth;
      weight_bounds_[i] = (std::abs(weights_[i]) + std::abs(offsets[at])) * scales[at];
      weights_[i] = (weights_[i] + offsets[at]) * scales[at];
    }
    if (factors.size() < 2) column_scales_ = scales;
  }

  void make_x(Random& random) {
    const Dims shape{sizes_.rows, sizes_.depth};
    if (stored_.dtype != DType::int8 || !random.one_in(3)) {
      x = random.reals(shape, random.pick(kFloatTypes));
      return;
    }
    x = random.integers(shape, DType::int8, -128, 127);
    const Dims scales = random.one_in(2) ? Dims{} : Dims{sizes_.rows};
    options.x_scale = keep(random.reals(scales, DType::float32, 0.002, 0.01));
  }

  double row_scale(int64_t row) const {
    const std::vector<double> scales = values_of(*options.x_scale);
    return scales[row % scales.size()];
  }

  // What the weights meet: x after any quantisation, with its scales.
  std::vector<double> meaning_of_x() const {
    std::vector<double> values = values_of(x);
    const int64_t depth = sizes_.depth;
    for (int64_t row = 0; row < sizes_.rows; ++row) {
      const std::span<double> all(values.data() + row * depth, depth);
      if (x.dtype == DType::int8) {
        const double scale = row_scale(row);
        for (double& value : all) value *= scale;
      } else if (packed && packed->activations()) {
        const int64_t group = packed->group_size().value_or(depth);
        for (int64_t first = 0; first < depth; first += group) {
          round_to_int8(all.subspan(first, std::min(group, depth - first)));
        }
      }
    }
    return values;
  }

  static void round_to_int8(std::span<double> values) {
    float largest = 0;
    for (const double value : values) {
      largest = std::max(largest, std::abs(static_cast<float>(value)));
    }
    const float scale = largest / 127;
    for (double& value : values) {
      value = std::nearbyint(static_cast<float>(value) / scale) * double{scale};
    }
  }

  // Each term is rounded once for each addition after it, and a few times for its scales.
  Expected sums_of(const std::vector<double>& inputs, const std::vector<double>& bias, int64_t row,
                   int64_t expert) const {
    const int64_t depth = sizes_.depth;
    Expected sums;
    for (int64_t n = expert * sizes_.columns; n < (expert + 1) * sizes_.columns; ++n) {
      double sum = options.bias ? bias[n] : 0;
      if (options.bias && options.bias->dtype == DType::int32) {
        const bool is_shared = std::ssize(column_scales_) != std::ssize(bias);
        sum *= row_scale(row) * column_scales_[is_shared ? expert : n];
      }
      double bound = std::abs(sum);
      for (int64_t k = 0; k < depth; ++k) {
        sum += inputs[row * depth + k] * weights_[n * depth + k];
        bound += std::abs(inputs[row * depth + k]) * weight_bounds_[n * depth + k];
      }
      sums.values.push_back(sum);
      sums.errors.push_back(bound * static_cast<double>(depth + 8) * 0x1p-24);
    }
    return sums;
  }

  void append_row(const Expected& sums, Expected& result) const {
    const size_t count = sums.values.size() / (is_gated(options.activation) ? 2 : 1);
    for (size_t n = 0; n < count; ++n) {
      double value = activated(options.activation, sums.values[n]);
      double error = sums.errors[n];
      // No activation's slope is above 1.13, and each is computed to 2^-21 of its argument.
      if (options.activation != Activation::none) {
        error = 1.13 * error + std::abs(sums.values[n]) * 0x1p-21;
      }
      if (is_gated(options.activation)) {
        const double up = sums.values[count + n];
        error = error * std::abs(up) + (std::abs(value) + error) * sums.errors[count + n];
        value *= up;
      }
      result.values.push_back(value);
      result.errors.push_back(error + rounding_error(value, DType::float32));
    }
  }

  Sizes sizes_;
  Tensor stored_;
  std::vector<Tensor> kept_;
  std::vector<double> weights_;
  std::vector<double> weight_bounds_;  // with an offset counted apart
  std::vector<double> column_scales_;
};

}  // namespace plait
