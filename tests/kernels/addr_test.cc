#include "plait/addr.h"

#include "support.h"

namespace plait {
namespace {

PLAIT_ON_EACH_INSTRUCTION_SET(Addr);

// The definition, with the same roundings, so that results must be equal.
double defined(DType dtype, double beta, double x, double alpha, double u, double v) {
  if (dtype == DType::boolean) return (beta != 0 && x != 0) || (alpha != 0 && u != 0 && v != 0);
  if (dtype == DType::float64) return (beta == 0 ? 0 : beta * x) + alpha * u * v;
  if (dtype >= DType::float16) {
    const auto single = [](double value) { return static_cast<float>(value); };
    const float sum = (beta == 0 ? 0 : single(beta * x)) + single(single(alpha * u) * v);
    return values_of(filled({}, dtype, sum))[0];
  }
  const auto word = [](double value) { return static_cast<uint64_t>(static_cast<int64_t>(value)); };
  const int unused = 64 - 8 * static_cast<int>(size_of(dtype));
  const uint64_t top = (word(beta) * word(x) + word(alpha) * word(u) * word(v)) << unused;
  return dtype == DType::uint8 ? static_cast<double>(top >> unused)
                               : static_cast<double>(static_cast<int64_t>(top) >> unused);
}

TEST_P(Addr, MatchesItsDefinitionInEveryTypeAndBroadcast) {
  using enum DType;
  for_each_seed(1200, [](Random& random) {
    const DType dtype = random.pick(
        {float64, float32, float16, bfloat16, int8, int16, int32, int64, uint8, boolean});
    const bool is_float = dtype >= float16;
    const auto make = [&](const Dims& shape) {
      if (is_float) return random.reals(shape, dtype, -4, 4);
      if (dtype == boolean || dtype == uint8) {
        return random.integers(shape, dtype, 0, dtype == uint8 ? 255 : 1);
      }
      const int64_t limit = int64_t{1} << std::min<int64_t>(8 * size_of(dtype) - 1, 52);
      return random.integers(shape, dtype, -limit, limit - 1);
    };
    const int64_t n = random.one_in(200) ? 900 : random.size(20);
    const int64_t m = random.size(300);
    const Dims shape{n, m};
    const Dims x_shape =
        random.pick({shape, shape, shape, Dims{m}, Dims{n, 1}, Dims{1, m}, Dims{1}, Dims{}});
    const Tensor x = make(x_shape);
    const Tensor u = make({n});
    const Tensor v = make({m});
    const double beta = random.pick({0.0, 1.0, is_float ? -0.75 : -3.0});
    const double alpha = random.pick({0.0, 1.0, is_float ? 1.25 : 77.0});
    if (beta == 0 && is_float) fill(x, [](int64_t) { return NAN; });

    const std::vector<double> of_x = values_of(x), of_u = values_of(u), of_v = values_of(v);
    const int64_t x_rows = x_shape.size() == 2 ? x_shape[0] : 1;
    const int64_t x_columns = x_shape.empty() ? 1 : x_shape.back();
    Expected expected{{}, std::vector<double>(n * m)};
    for (int64_t i = 0; i < n * m; ++i) {
      const double term = of_x[i / m % x_rows * x_columns + i % m % x_columns];
      expected.values.push_back(defined(dtype, beta, term, alpha, of_u[i / m], of_v[i % m]));
    }
    const Tensor out = x_shape == shape && random.one_in(2) ? x : random.array(shape, dtype);
    EXPECT_TRUE(expected.matches(addr(x, u, v, {beta, alpha}))) << name_of(dtype);
    addr(x, u, v, {beta, alpha, out});
    EXPECT_TRUE(expected.matches(out)) << name_of(dtype);
  });
}

TEST_P(Addr, AlphaOfZeroIsNoShortcut) {
  for (const DType dtype : {DType::float64, DType::float32, DType::float16, DType::bfloat16}) {
    const Tensor result = addr(filled({2, 70}, dtype, 1), filled({2}, dtype, INFINITY),
                               filled({70}, dtype, 1), {.alpha = 0});
    for (const double value : values_of(result)) ASSERT_TRUE(std::isnan(value)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace plait
