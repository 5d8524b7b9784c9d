#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>

#include "kernels/instruction_sets.h"
#include "plait/error.h"
#include "plait/tensor.h"
#include "plait/threads.h"

namespace plait {

inline constexpr DType kFloatTypes[] = {DType::float32, DType::bfloat16, DType::float16};

// Calls body(a pointer to the element) with its own type.
template <typename Body>
auto with_element(const TensorView& array, int64_t index, const Body& body) {
  int64_t offset = 0;
  for (int axis = array.shape.size() - 1; axis >= 0; --axis) {
    offset += index % array.shape[axis] * array.strides[axis];
    index /= array.shape[axis];
  }
  switch (array.dtype) {
    case DType::float32:
      return body(array.as<float>() + offset);
    case DType::bfloat16:
      return body(array.as<BFloat16>() + offset);
    case DType::float16:
      return body(array.as<Float16>() + offset);
    case DType::float8_e4m3:
      return body(array.as<Float8E4M3>() + offset);
    case DType::float64:
      return body(array.as<double>() + offset);
    case DType::int8:
      return body(array.as<int8_t>() + offset);
    case DType::int16:
      return body(array.as<int16_t>() + offset);
    case DType::int32:
      return body(array.as<int32_t>() + offset);
    case DType::int64:
      return body(array.as<int64_t>() + offset);
    default:
      return body(array.as<uint8_t>() + offset);
  }
}

template <typename T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

// In row-major order.
inline std::vector<double> values_of(const TensorView& array) {
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) {
    values[i] = with_element(
        array, i, []<typename T>(T* at) { return static_cast<double>(static_cast<Wide<T>>(*at)); });
  }
  return values;
}

inline void fill(const TensorView& array, const std::function<double(int64_t)>& value) {
  for (int64_t i = 0; i < array.size(); ++i) {
    with_element(array, i, [&]<typename T>(T* at) { *at = T(static_cast<Wide<T>>(value(i))); });
  }
}

inline Tensor filled(const Dims& shape, DType dtype, double value) {
  Tensor array = empty(shape, dtype);
  fill(array, [value](int64_t) { return value; });
  return array;
}

inline bool same_bits(const TensorView& a, const TensorView& b) {
  return a.shape == b.shape && std::memcmp(a.data, b.data, a.bytes()) == 0;
}

// The most that rounding to the type can add to an error.
inline double rounding_error(double value, DType dtype) {
  const double unit = dtype == DType::bfloat16  ? 0x1p-8
                      : dtype == DType::float16 ? 0x1p-11
                                                : 0x1p-24;
  return std::abs(value) * unit + (dtype == DType::float16 ? 0x1p-25 : 0x1p-126);
}

// What a result should be, and how far from it each element may lie.
struct Expected {
  testing::AssertionResult matches(const TensorView& result) const {
    const std::vector<double> got = values_of(result);
    if (got.size() != values.size()) return testing::AssertionFailure() << to_string(result.shape);
    for (size_t i = 0; i < got.size(); ++i) {
      if (!(std::abs(got[i] - values[i]) <= errors[i])) {
        return testing::AssertionFailure() << "element " << i << " of " << to_string(result.shape)
                                           << " is " << got[i] << ", not " << values[i];
      }
    }
    return testing::AssertionSuccess();
  }

  std::vector<double> values;
  std::vector<double> errors;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends are included.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(engine_() % (most - least + 1));
  }
  double real(double least, double most) {
    return least + (most - least) * static_cast<double>(engine_() >> 11) * 0x1p-53;
  }
  bool one_in(int count) { return between(1, count) == 1; }
  template <typename T, size_t kCount>
  T pick(const T (&values)[kCount]) {
    return values[between(0, kCount - 1)];
  }
  // Mostly small, sometimes 0, and often next to a power of two.
  int64_t size(int64_t most) {
    if (one_in(40)) return 0;
    const auto value = static_cast<int64_t>(std::pow(static_cast<double>(most + 1), real(0.2, 1)));
    if (!one_in(3)) return value;
    return std::min<int64_t>((int64_t{1} << std::ilogb(value)) + between(-1, 1), most);
  }

  // Dense half of the time; otherwise transposed, padded, strided or reversed. It takes just the
  // memory that it spans, so that a sanitizer sees any read past it. Every byte is 0xFF.
  Tensor array(const Dims& shape, DType dtype) {
    const int axes = shape.size();
    const bool is_dense = one_in(2);
    const bool is_transposed = !is_dense && axes >= 2 && one_in(2);
    TensorView view(nullptr, dtype, shape);
    int64_t stride = !is_dense && one_in(4) ? 2 : 1;
    int64_t first = 0;
    int64_t last = 0;
    for (int place = axes - 1; place >= 0; --place) {
      const int axis = is_transposed && place >= axes - 2 ? 2 * axes - 3 - place : place;
      const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * stride;
      const bool is_reversed = !is_dense && one_in(6);
      view.strides[axis] = is_reversed ? -stride : stride;
      first += is_reversed ? reach : 0;
      last += reach;
      stride += reach + (is_dense ? 0 : pick({0, 0, 1, 5}));
    }
    const auto memory = std::make_shared<std::vector<uint8_t>>((last + 1) * size_of(dtype), 0xFF);
    view.data = memory->data() + first * size_of(dtype);
    return Tensor(view, memory);
  }
  Tensor reals(const Dims& shape, DType dtype, double least = -1, double most = 1) {
    Tensor result = array(shape, dtype);
    fill(result, [&](int64_t) { return real(least, most); });
    return result;
  }
  // The two ends come often.
  Tensor integers(const Dims& shape, DType dtype, int64_t least, int64_t most) {
    Tensor result = array(shape, dtype);
    fill(result, [&](int64_t) { return one_in(4) ? pick({least, most}) : between(least, most); });
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

// Runs a test with each instruction set that this CPU has.
class OnEachInstructionSet : public testing::TestWithParam<std::string_view> {
 protected:
  void SetUp() override { kernels::use_instruction_set(GetParam()); }
  void TearDown() override {
    kernels::use_instruction_set(kernels::instruction_sets().front());
    set_num_threads(threads_);
  }

  // A failure names its seed, and ends the test.
  static void for_each_seed(int count, const std::function<void(Random&)>& body) {
    for (int seed = 0; seed < count && !HasFailure(); ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      Random random(seed);
      set_num_threads(random.pick({1, 1, 1, 1, 2, 3}));
      body(random);
    }
  }

 private:
  int threads_ = num_threads();
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name of a class
#define PLAIT_ON_EACH_INSTRUCTION_SET(Suite)                                        \
  class Suite : public OnEachInstructionSet {};                                     \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kernels::instruction_sets()), \
                           [](const auto& info) { return std::string(info.param); })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace plait
