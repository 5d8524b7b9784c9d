#include "plait/reorder.h"

#include "plait/weights.h"
#include "support.h"

namespace plait {
namespace {

PLAIT_ON_EACH_INSTRUCTION_SET(Reorder);

Layout any_layout(Random& random, const Dims& shape, DType dtype) {
  const std::string_view name = random.pick({"row_major", "column_major", "zN", "zZ", "nZ", "nN",
                                             "padded_row_major", "padded_column_major"});
  Layout::Options options{.dtype = dtype};
  if (name.starts_with("padded")) {
    options.block = {random.between(1, 9), random.between(1, 9)};
  } else if (name.ends_with("major") && random.one_in(2)) {
    options.stride = std::max(shape[0], shape[1]) + random.between(1, 3);
  }
  return Layout::named(name, shape, options);
}

TEST_P(Reorder, PutsEachElementAtItsOffsetAndPadsWithZeros) {
  using enum DType;
  for_each_seed(400, [](Random& random) {
    const DType dtype = random.pick({int8, bfloat16, float32, float32, float64});
    const Dims shape{random.size(140), random.size(140)};
    const Layout source = any_layout(random, shape, dtype);
    const Layout destination = any_layout(random, shape, dtype);
    const Tensor x = random.integers({source.size()}, dtype, 1, 127);
    const std::vector<double> values = values_of(x);
    std::vector<double> expected(destination.size());
    std::vector<double> matrix;
    for (int64_t i = 0; i < shape[0]; ++i) {
      for (int64_t j = 0; j < shape[1]; ++j) {
        matrix.push_back(expected[destination.offset({i, j})] = values[source.offset({i, j})]);
      }
    }
    EXPECT_EQ(values_of(reorder(x, source, destination)), expected);
    const Tensor out = random.array({destination.size()}, dtype);
    reorder(x, source, destination, out);
    EXPECT_EQ(values_of(out), expected);
    if (dtype == float32 || dtype == bfloat16) {
      EXPECT_EQ(values_of(pack(x, {.layout = source}).dequantize()), matrix);
    }
  });
}

TEST_P(Reorder, TransposesLargeMatricesOnSeveralThreads) {
  using enum DType;
  for_each_seed(24, [](Random& random) {
    set_num_threads(random.pick({1, 2, 3}));
    const Dims shape{random.between(500, 700), random.between(300, 600)};
    const Tensor x = empty(shape, random.pick({int8, int16, int32, int64}));
    fill(x, [&](int64_t) { return random.between(-128, 127); });
    const Tensor turned =
        reorder(x, Layout::named("row_major", shape), Layout::named("column_major", shape));
    EXPECT_TRUE(values_of({turned.data, x.dtype, shape, {1, shape[0]}}) == values_of(x));
  });
}

}  // namespace
}  // namespace plait
