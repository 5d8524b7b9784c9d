#include "layer.h"
#include "plait/kernels.h"

namespace plait {
namespace {

PLAIT_ON_EACH_INSTRUCTION_SET(Linear);

void check_layer(Random& random, const Layer::Sizes& sizes) {
  const Layer layer(random, sizes, true);
  EXPECT_TRUE(
      layer.expected({&sizes.rows, 1}).matches(linear(layer.x, layer.weight(), layer.options)));
  if (layer.packed) {
    EXPECT_TRUE(layer.dequantised().matches(layer.packed->dequantize()));
  }
}

TEST_P(Linear, MatchesFloat64WithAnyOptions) {
  for_each_seed(900, [](Random& random) {
    check_layer(random, {random.size(40), random.size(100), random.size(400)});
  });
}

TEST_P(Linear, MatchesFloat64AcrossEveryKindOfBlock) {
  for_each_seed(90, [](Random& random) {
    Layer::Sizes sizes{random.between(1, 14), random.between(1, 40), random.between(1, 70)};
    *random.pick({&sizes.rows, &sizes.columns, &sizes.depth}) = random.between(1000, 2200);
    check_layer(random, sizes);
  });
  for_each_seed(12, [](Random& random) {
    check_layer(random,
                {random.between(50, 210), random.between(260, 300), random.between(520, 600)});
  });
}

TEST_P(Linear, GroupedMatchesFloat64WithEmptyExperts) {
  for_each_seed(200, [](Random& random) {
    std::vector<int64_t> counts(random.one_in(20) ? 300 : random.between(1, 6));
    std::vector<int64_t> ends;
    int64_t rows = 0;
    for (int64_t& count : counts) {
      count = random.one_in(3) ? 0 : random.size(counts.size() > 6 ? 3 : 20);
      ends.push_back(rows += count);
    }
    const int64_t most = counts.size() > 6 ? 20 : 130;
    const Layer layer(random, {rows, random.size(most), random.size(2 * most), std::ssize(counts)},
                      true);
    const ExpertRows given =
        random.one_in(2) ? ExpertRows{.counts = counts} : ExpertRows{.ends = ends};
    EXPECT_TRUE(layer.expected(counts).matches(
        grouped_linear(layer.x, layer.weight(), given, layer.options)));
  });
}

TEST_P(Linear, BitsDependOnNeitherBatchNorThreadsNorKernel) {
  const std::vector<Kernel> catalog = list_kernels({.kind = "linear"});
  for_each_seed(60, [&](Random& random) {
    const int64_t rows = random.pick({2, 7, 13, 64});
    Layer layer(random, {rows, random.between(1, 150), random.between(1, 700)}, false);
    layer.options.out.reset();
    layer.options.out_dtype = DType::float32;
    const Tensor whole = linear(layer.x, layer.weight(), layer.options);
    for (const int threads : {1, 5}) {
      set_num_threads(threads);
      EXPECT_TRUE(same_bits(linear(layer.x, layer.weight(), layer.options), whole)) << threads;
    }
    set_num_threads(1);
    const KernelCall call = LinearCall{layer.x, layer.weight(), layer.options};
    for (const Kernel& kernel : catalog) {
      if (!kernel.can_run(call)) continue;
      EXPECT_TRUE(same_bits(kernel.run(call), whole)) << kernel.description().name;
    }
    for (int64_t first = 0, end = 0; first < rows; first = end) {
      end = std::min(first + random.pick({1, 1, 2, 3, 4, 5, 6, 9}), rows);
      LinearOptions some = layer.options;
      if (some.residual) some.residual = some.residual->slice(0, first, end);
      if (some.x_scale && some.x_scale->size() > 1) {
        some.x_scale = some.x_scale->slice(0, first, end);
      }
      EXPECT_TRUE(same_bits(linear(layer.x.slice(0, first, end), layer.weight(), some),
                            whole.slice(0, first, end)))
          << "rows " << first << " to " << end;
    }
  });
}

// Every kernel that can, times rows and weights that are all alike, must give just `sum`.
void check_integer_sum(int64_t rows, int64_t depth, int x, int w, PackOptions how, double sum) {
  const float one = 1;
  how.scale = TensorView(&one, {});
  const PackedWeight packed = pack(filled({17, depth}, DType::int8, w), how);
  const Tensor input = filled({rows, depth}, DType::int8, x);
  const KernelCall call = LinearCall{input, packed, {.x_scale = how.scale}};
  int runs = 0;
  for (const Kernel& kernel : list_kernels({.kind = "linear"})) {
    if (!kernel.can_run(call)) continue;
    ++runs;
    EXPECT_EQ(values_of(kernel.run(call)), std::vector<double>(rows * 17, sum))
        << kernel.description().name << ": " << x << " times " << w;
  }
  EXPECT_GT(runs, 0);
}

TEST_P(Linear, IntegerSumsNeverSaturate) {
  for (const int64_t rows : {1, 33}) {
    for (const std::optional<int64_t> group : {std::optional<int64_t>(), {32}, {64}}) {
      check_integer_sum(rows, 64, 127, 127, {.group_size = group}, 1'032'256);
      check_integer_sum(rows, 64, -128, -128, {.group_size = group}, 1'048'576);
      check_integer_sum(rows, 64, -128, 127, {.group_size = group}, -1'040'384);
      check_integer_sum(rows, 64, 127, -128, {.group_size = group}, -1'040'384);
      check_integer_sum(rows, 512, -128, 7, {.group_size = group, .bits = 4}, -458'752);
      check_integer_sum(rows, 512, 127, 7, {.group_size = group, .bits = 4}, 455'168);
      check_integer_sum(rows, 512, -128, -8, {.group_size = group, .bits = 4}, 524'288);
    }
  }
  // The longest sum that is allowed.
  check_integer_sum(1, 131'071, -128, -128, {}, 131'071.0 * 16'384);
  check_integer_sum(7, 131'071, -128, -128, {.group_size = 131'071}, 131'071.0 * 16'384);
}

TEST_P(Linear, SumsNarrowFloatsInFloat32) {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    for (const int64_t depth : {1024, 4096}) {
      const Tensor ones = filled({3, depth}, dtype, 1);
      EXPECT_EQ(values_of(linear(ones, pack(ones))), std::vector<double>(9, depth));
      EXPECT_EQ(values_of(linear(ones, ones)), std::vector<double>(9, depth));
    }
  }
}

TEST_P(Linear, NotANumberStaysInItsRow) {
  for_each_seed(60, [](Random& random) {
    Layer layer(random, {random.between(2, 14), random.between(2, 40), random.between(1, 90)},
                true);
    if (layer.x.dtype == DType::int8) return;
    const std::vector<double> before = values_of(linear(layer.x, layer.weight(), layer.options));
    const int64_t k = random.between(0, layer.x.shape[1] - 1);
    fill(layer.x.slice(0, 1, 2).slice(1, k, k + 1), [](int64_t) { return NAN; });
    const Tensor result = linear(layer.x, layer.weight(), layer.options);
    const std::vector<double> after = values_of(result);
    for (int64_t i = 0; i < result.size(); ++i) {
      ASSERT_TRUE(i / result.shape[1] == 1 ? std::isnan(after[i]) : after[i] == before[i]) << i;
    }
  });
}

TEST_P(Linear, QuantizeIsWithinHalfAStep) {
  for_each_seed(150, [](Random& random) {
    const WeightKind kind = random.pick({WeightKind::int8, WeightKind::int4, WeightKind::fp8});
    const int64_t depth = random.between(1, 300);
    const Tensor w = random.reals({2, 2 * random.size(20), depth}, random.pick(kFloatTypes));
    fill(w.slice(2, 0, random.between(0, depth / 2)), [](int64_t) { return 0; });
    QuantizeOptions how{.gated = random.one_in(2)};
    if (random.one_in(2)) how.group_size = random.pick({1, 7, 32, 128});
    Expected expected{values_of(w), values_of(w)};
    const int64_t group = how.group_size.value_or(depth);
    for (int64_t first = 0, end = 0; first < w.size(); first = end) {
      end = first + std::min(group, depth - first % depth);
      double largest = 0;
      for (int64_t i = first; i < end; ++i) {
        largest = std::max(largest, std::abs(expected.values[i]));
      }
      // A group's scale is rounded up to bfloat16.
      const double range = largest * (1 + (how.group_size ? 0x1p-7 : 0) + 0x1p-14);
      for (int64_t i = first; i < end; ++i) {
        expected.errors[i] = kind == WeightKind::fp8
                                 ? std::abs(expected.values[i]) / 16 + range / 448 * 0x1p-10
                                 : range / (kind == WeightKind::int8 ? 254 : 14);
      }
    }
    EXPECT_TRUE(expected.matches(quantize(w, kind, how).dequantize()));
  });
}

TEST_P(Linear, QuantizeUsesAllSixteenLevelsOfInt4) {
  const Tensor w = empty({2, 16}, DType::float32);
  fill(w, [](int64_t i) { return static_cast<double>(i < 16 ? i - 8 : 24 - i) / 4; });
  EXPECT_EQ(values_of(quantize(w, WeightKind::int4).dequantize()), values_of(w));
}

// Through a weight of 1, so that the sums are just these values.
Tensor through_epilogue(const std::vector<float>& values, const LinearOptions& options) {
  const float one = 1;
  return linear({&one, {1, 1}}, pack({values.data(), {std::ssize(values), 1}}), options);
}

TEST_P(Linear, RoundsToNearestEvenAndKeepsInfinities) {
  constexpr double kInfinity = INFINITY;
  const std::vector<float> values{257,  259,   -259,  257.1,  2049,
                                  2051, 65519, 65520, 3.4e38, -INFINITY};
  EXPECT_EQ(
      values_of(through_epilogue(values, {.out_dtype = DType::bfloat16})),
      (std::vector<double>{256, 260, -260, 258, 2048, 2048, 65536, 65536, kInfinity, -kInfinity}));
  EXPECT_EQ(values_of(through_epilogue(values, {.out_dtype = DType::float16})),
            (std::vector<double>{257, 259, -259, 257, 2048, 2052, 65504, kInfinity, kInfinity,
                                 -kInfinity}));
  for (const DType dtype : kFloatTypes) {
    const std::vector<float> nan{std::bit_cast<float>(0x7FFFFFFF)};
    EXPECT_TRUE(std::isnan(values_of(through_epilogue(nan, {.out_dtype = dtype}))[0]));
  }
}

TEST_P(Linear, DecodesEveryNarrowValue) {
  const float one = 1;
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float8_e4m3}) {
    const bool is_fp8 = dtype == DType::float8_e4m3;
    const Tensor w = empty({is_fp8 ? 256 : 65536, 1}, dtype);
    for (int64_t i = 0; i < w.size(); ++i) {
      if (is_fp8) w.as<uint8_t>()[i] = i % 128 == 127 ? 0 : i;  // pack refuses NaN
      if (!is_fp8) w.as<uint16_t>()[i] = i;
    }
    const PackedWeight packed = is_fp8 ? pack(w, {.scale = TensorView(&one, {})}) : pack(w);
    const std::vector<double> expected = values_of(w);
    const std::vector<double> got = values_of(linear({&one, {1, 1}}, packed));
    for (size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) << i;
    }
  }
}

TEST_P(Linear, ActivationsHoldOverTheWholeRange) {
  std::vector<float> values{0, 1e-30, -1e-30, 200, -200, 1e30, -1e30, 3e38, -3e38};
  for (int i = -3000; i <= 3000; ++i) values.push_back(static_cast<float>(i) / 256);
  using enum Activation;
  for (const Activation activation : {relu, silu, gelu, gelu_tanh}) {
    Expected expected;
    for (const float value : values) {
      expected.values.push_back(activated(activation, value));
      // Far out, the argument of the exponential is itself rounded.
      expected.errors.push_back(std::abs(expected.values.back()) * (value < -2 ? 3e-5 : 1e-6) +
                                1e-36);
    }
    EXPECT_TRUE(expected.matches(through_epilogue(values, {.activation = activation})))
        << name_of(activation);
  }
}

}  // namespace
}  // namespace plait
