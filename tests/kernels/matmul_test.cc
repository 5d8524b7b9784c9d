#include "plait/matmul.h"

#include "plait/linear.h"
#include "support.h"

namespace plait {
namespace {

PLAIT_ON_EACH_INSTRUCTION_SET(Matmul);

struct Operands {
  Operands(Random& random, int64_t m, int64_t n, int64_t k) {
    const bool is_integer = random.one_in(4);
    const auto make = [&](const Dims& shape) {
      return is_integer ? random.integers(shape, DType::int8, -128, 127)
                        : random.reals(
                              shape, random.one_in(2) ? DType::float32 : random.pick(kFloatTypes));
    };
    a = make({m, k});
    b = make({k, n});
    out = random.array({m, n}, is_integer ? DType::int32 : a.dtype);
  }

  Expected expected() const {
    const std::vector<double> left = values_of(a);
    const std::vector<double> right = values_of(b);
    const int64_t depth = a.shape[1];
    const int64_t columns = b.shape[1];
    Expected expected;
    for (int64_t i = 0; i < out.size(); ++i) {
      double sum = 0;
      double bound = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const double term = left[i / columns * depth + k] * right[k * columns + i % columns];
        sum += term;
        bound += std::abs(term) * static_cast<double>(depth + 1) * 0x1p-24;
      }
      expected.values.push_back(sum);
      expected.errors.push_back(
          a.dtype == DType::int8 ? 0 : bound + rounding_error(std::abs(sum) + bound, a.dtype));
    }
    return expected;
  }

  Tensor a, b, out;
};

void check_product(Random& random, int64_t m, int64_t n, int64_t k) {
  const Operands operands(random, m, n, k);
  const Tensor result = matmul(operands.a, operands.b);
  EXPECT_TRUE(operands.expected().matches(result));
  set_num_threads(num_threads() % 3 + 1);
  matmul(operands.a, operands.b, {.out = operands.out});
  EXPECT_EQ(values_of(operands.out), values_of(result));
}

TEST_P(Matmul, MatchesFloat64OnAnyStrides) {
  for_each_seed(700, [](Random& random) {
    check_product(random, random.size(70), random.size(70), random.size(300));
  });
}

TEST_P(Matmul, MatchesFloat64AcrossEveryKindOfBlock) {
  for_each_seed(80, [](Random& random) {
    int64_t sizes[] = {random.between(1, 14), random.between(1, 40), random.between(1, 70)};
    sizes[random.between(0, 2)] = random.one_in(2) ? 1024 : random.between(1000, 2200);
    check_product(random, sizes[0], sizes[1], sizes[2]);
  });
  for_each_seed(8, [](Random& random) {
    check_product(random, random.pick({3, 200}), random.pick({272, 523}), random.pick({256, 300}));
  });
}

TEST_P(Matmul, MatchesFloat64WithFewRowsOrColumns) {
  for_each_seed(120, [](Random& random) {
    check_product(random, random.between(1, 17), random.between(60, 1100), random.size(80));
    check_product(random, random.between(9, 120), random.between(1, 5), random.between(25, 90));
  });
}

TEST_P(Matmul, GroupedGivesEachPairsOwnBits) {
  for_each_seed(40, [](Random& random) {
    std::vector<Operands> pairs;
    std::vector<TensorView> a, b, out;
    for (int64_t left = random.size(30); left > 0; --left) {
      const Operands& pair =
          pairs.emplace_back(random, random.size(60), random.size(90), random.size(200));
      a.push_back(pair.a);
      b.push_back(pair.b);
      out.push_back(pair.out);
    }
    const std::vector<Tensor> results = grouped_matmul(a, b);
    grouped_matmul(a, b, {.out = out});
    ASSERT_EQ(results.size(), pairs.size());
    for (size_t i = 0; i < pairs.size(); ++i) {
      EXPECT_TRUE(same_bits(results[i], matmul(a[i], b[i]))) << i;
      EXPECT_EQ(values_of(out[i]), values_of(results[i])) << i;
    }
  });
}

// With a bias the product takes the main loop, and without one the way of small matrices.
TEST_P(Matmul, SmallProductsHaveTheMainLoopsBits) {
  for_each_seed(200, [](Random& random) {
    const int64_t depth = random.size(700);
    const int64_t columns = random.between(7, random.pick({31, 150}));
    const Tensor x = random.reals({random.size(110), depth}, DType::float32);
    const Tensor w = random.reals({columns, depth}, DType::float32);
    const Tensor zeros = filled({columns}, DType::float32, -0.0);
    EXPECT_TRUE(same_bits(linear(x, w), linear(x, w, {.bias = zeros})));
  });
}

TEST_P(Matmul, GroupedRefusesJustTheResultsThatOverlap) {
  for_each_seed(200, [](Random& random) {
    // Squares at random places in one matrix, so that many lie between each other's rows.
    const Tensor matrix = filled({12, 48}, DType::float32, 1);
    std::vector<TensorView> squares;
    std::vector<int64_t> places;
    for (int i = 0; i < 12; ++i) {
      const int64_t row = 2 * random.between(0, 5);
      const int64_t column = 2 * random.between(0, 23);
      squares.push_back(matrix.slice(0, row, row + 2).slice(1, column, column + 2));
      places.push_back(48 * row + column);
    }
    const std::span all(squares);
    const auto call = [&] {
      grouped_matmul(all.subspan(4, 4), all.last(4), {.out = all.first(4)});
    };
    const auto is_shared = [&](int64_t place) {
      return std::count(places.begin(), places.end(), place) > 1;
    };
    if (std::any_of(places.begin(), places.begin() + 4, is_shared)) {
      EXPECT_THROW(call(), Error);
    } else {
      EXPECT_NO_THROW(call());
    }
  });
  const std::vector<TensorView> same{filled({2, 2}, DType::float32, 1)};
  EXPECT_THROW(grouped_matmul(same, same, {.out = same}), Error);
}

TEST_P(Matmul, Int8IsExactUpToTheLongestSum) {
  const auto product = [](int64_t depth, int a, int b) {
    return values_of(
        matmul(filled({1, depth}, DType::int8, a), filled({depth, 1}, DType::int8, b)))[0];
  };
  EXPECT_EQ(product(131'071, -128, -128), 2'147'467'264);
  EXPECT_EQ(product(131'071, 127, 127), 2'114'044'159);
  EXPECT_EQ(product(131'071, -128, 127), -2'130'690'176);
  EXPECT_THROW(product(131'072, 1, 1), Error);
}

}  // namespace
}  // namespace plait
