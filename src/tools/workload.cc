#include "tools/workload.h"

#include <charconv>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "kernels/packing.h"
#include "runtime/patience.h"

namespace plait {
namespace {

constexpr int64_t kColdBytes = 256 * kMiB;
constexpr int64_t kMostCopies = 4096;

// Takes the text up to the next hyphen.
std::string_view next_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find('-'));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

uint64_t next_bits(uint64_t& state) {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state >> 32;
}

template <typename T>
void fill_floats(const TensorView& array, uint64_t state) {
  // A prime period, so that no two rows are alike, and most of the array is only copied.
  const int64_t period = std::min<int64_t>(array.size(), 65'521);
  T* values = array.as<T>();
  for (int64_t i = 0; i < period; ++i) {
    values[i] = T(static_cast<float>(static_cast<int32_t>(next_bits(state))) * 0x1p-31F);
  }
  for (int64_t i = period; i < array.size(); i += period) {
    std::copy_n(values, std::min(period, array.size() - i), values + i);
  }
}

// Of floats, int8 or int32.
double element_of(const TensorView& array, int64_t index) {
  switch (array.dtype) {
    case DType::float64:
      return array.as<double>()[index];
    case DType::float32:
      return array.as<float>()[index];
    case DType::bfloat16:
      return static_cast<float>(array.as<BFloat16>()[index]);
    case DType::float16:
      return static_cast<float>(array.as<Float16>()[index]);
    case DType::int32:
      return array.as<int32_t>()[index];
    default:
      return array.as<int8_t>()[index];
  }
}

double seconds_of(int64_t calls, int index, FunctionRef<void(int)> run) {
  const Stopwatch watch;
  for (int64_t call = 0; call < calls; ++call) run(index);
  return watch.seconds() / static_cast<double>(calls);
}

}  // namespace

WeightChoice::WeightChoice(std::string_view text) : kind(parse_weight_kind(next_word(text))) {
  const bool is_quantised = kernels::is_quantised(kind);
  while (!text.empty()) {
    const std::string_view word = next_word(text);
    int64_t size = 0;
    if (word == "plain" && !is_quantised) {
      is_plain = true;
    } else if (word == "a8" && is_quantised) {
      options.activations = DType::int8;
    } else if (word.starts_with('g') && is_quantised &&
               std::from_chars(word.begin() + 1, word.end(), size).ptr == word.end()) {
      options.group_size = size;
    } else {
      fail("{} weights cannot be '{}'; floats take -plain, and the others -g<group size> and -a8",
           name_of(kind), word);
    }
  }
}

void check_size_option(std::string_view command, int64_t size) {
  if (size < 1 || size > INT32_MAX) {
    fail("{}: m, n and k must be from 1 to {}, not {}", command, INT32_MAX, size);
  }
}

Tensor random_array(const Dims& shape, DType dtype, uint64_t seed) {
  Tensor array = empty(shape, dtype);
  if (dtype == DType::float32) {
    fill_floats<float>(array, seed);
  } else if (dtype == DType::float64) {
    fill_floats<double>(array, seed);
  } else if (dtype == DType::bfloat16) {
    fill_floats<BFloat16>(array, seed);
  } else if (dtype == DType::float16) {
    fill_floats<Float16>(array, seed);
  } else {
    const int shift = dtype == DType::boolean ? 31 : 24;
    std::generate_n(array.as<uint8_t>(), array.bytes(), [&] { return next_bits(seed) >> shift; });
  }
  return array;
}

TensorView matrix_of(const TensorView& stack, int64_t index) {
  if (stack.shape.size() == 2) return stack;
  return {stack.slice(0, index, index + 1).data, stack.dtype, {stack.shape[1], stack.shape[2]}};
}

bool is_product(const TensorView& result, const TensorView& x, const TensorView& w,
                bool x_was_quantised) {
  const int64_t depth = x.shape[1];
  const int64_t columns = w.shape[0];
  const double rounding = result.dtype == DType::bfloat16  ? 0x1p-8
                          : result.dtype == DType::float16 ? 0x1p-11
                                                           : 0x1p-24;
  uint64_t state = 1;
  for (int sample = 0; sample < 256 && result.size() > 0; ++sample) {
    const int64_t i = sample == 0 ? result.size() - 1 : next_bits(state) % result.size();
    double sum = 0;
    double magnitude = 0;
    double squares = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const double weight =
          element_of(w, i % columns * w.strides[0] + k % w.shape[1] * w.strides[1]);
      const double term = element_of(x, i / columns * depth + k) * weight;
      sum += term;
      magnitude += std::abs(term);
      squares += weight * weight;
    }
    // Quantising moves each x by at most 1/254, which is 1.7 standard deviations; this allows 10.
    const double error = magnitude * static_cast<double>(depth + 8) * 0x1p-24 +
                         (x_was_quantised ? 6 * std::sqrt(squares) / 254 : 0);
    const double allowed =
        result.dtype == DType::int32 ? 0 : error + (std::abs(sum) + error) * rounding + 0x1p-25;
    if (!(std::abs(element_of(result, i) - sum) <= allowed)) return false;
  }
  return true;
}

ColdWeights::ColdWeights(const WeightChoice& choice, const Dims& shape) : choice_(choice) {
  const bool is_quantised = kernels::is_quantised(choice.kind);
  values_ =
      random_array(shape, is_quantised ? DType::float32 : kernels::plain_dtype(choice.kind), 1);
  const auto copies = [](int64_t bytes) {
    return std::min(ceil_div(kColdBytes, std::max<int64_t>(bytes, 1)), kMostCopies);
  };
  if (choice.is_plain) {
    if (choice.is_transposed) values_.strides = {1, shape[0]};
    while (std::ssize(plain_) < copies(values_.bytes())) {
      Tensor& copy = plain_.emplace_back(empty(shape, values_.dtype));
      copy.strides = values_.strides;
      std::memcpy(copy.data, values_.data, values_.bytes());
    }
    return;
  }
  const PackedWeight first =
      is_quantised ? quantize(values_, choice.kind, choice.options) : pack(values_);
  if (is_quantised) values_ = first.dequantize();
  packed_.push_back(first);
  while (std::ssize(packed_) < copies(first.bytes())) {
    packed_.emplace_back(kernels::copy_weights(first.weights()));
  }
}

WeightView ColdWeights::next() {
  ++turn_;
  return plain_.empty() ? WeightView(packed_[turn_ % packed_.size()])
                        : WeightView(plain_[turn_ % plain_.size()]);
}

Demand ColdWeights::demand_of(int64_t rows, DType x_dtype, int64_t matrices) const {
  const TensorView matrix = matrix_of(values_, 0);
  const int64_t bytes = plain_.empty() ? packed_.front().bytes() : values_.bytes();
  const int64_t read = bytes / (values_.size() / matrix.size()) * matrices;
  const bool has_integer_sums = x_dtype == DType::int8 || quantises_x();
  return {.operations = 2.0 * static_cast<double>(rows) * static_cast<double>(matrix.size()),
          .rate = !has_integer_sums                  ? &Limits::float_operations
                  : choice_.kind == WeightKind::int4 ? &Limits::int4_operations
                                                     : &Limits::int8_operations,
          .x_bytes = rows * matrix.shape[1] * size_of(x_dtype),
          .weight_bytes = read,
          .weight_footprint = read * (std::ssize(plain_) + std::ssize(packed_))};
}

LinearOptions options_for(const TensorView& x, const TensorView& out) {
  static constexpr float kOne = 1;
  LinearOptions options{.out_dtype = out.dtype, .out = out};
  if (x.dtype == DType::int8) options.x_scale = TensorView(&kOne, {});
  return options;
}

Timing timing_of(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  const size_t count = seconds.size();
  const double median = seconds[count / 2];
  return {median, (seconds[count - 1 - count / 4] - seconds[count / 4]) / median};
}

std::vector<Timing> time_in_turn(int count, double seconds, FunctionRef<void(int)> run) {
  constexpr double kRounds = 15;
  double first = 1e9;
  for (int index = 0; index < count; ++index) first = std::min(first, seconds_of(2, index, run));
  const auto calls = static_cast<int64_t>(std::max(1.0, seconds / kRounds / first));
  const auto rounds = static_cast<int>(std::clamp(seconds / first, 5.0, kRounds));
  std::vector<std::vector<double>> samples(count);
  for (int round = 0; round < rounds; ++round) {
    for (int index = 0; index < count; ++index) {
      samples[index].push_back(seconds_of(calls, index, run));
    }
  }
  std::vector<Timing> timings;
  timings.reserve(count);
  for (const std::vector<double>& times : samples) timings.push_back(timing_of(times));
  return timings;
}

}  // namespace plait
