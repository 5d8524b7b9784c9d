#include <cstdlib>
#include <filesystem>
#include <set>

#include "kernels/scheduler.h"
#include "kernels/tuning.h"
#include "layer.h"
#include "ops/linear_arguments.h"
#include "platform/numa.h"

namespace plait::kernels {
namespace {

PLAIT_ON_EACH_INSTRUCTION_SET(AnyTiling);

TEST_P(AnyTiling, GivesTheSameBits) {
  for_each_seed(80, [](Random& random) {
    const int64_t rows = random.between(1, 40);
    Layer layer(random, {rows, random.between(1, 200), random.between(1, 600)}, true);
    layer.options.out.reset();
    const WeightView w = layer.weight();
    const Tensor expected = linear(layer.x, w, layer.options);
    const LinearArguments arguments("linear", layer.x, w, layer.options);
    const Problem problem{&arguments.weights(), layer.x.dtype, rows,
                          arguments.weights().product_columns()};
    for (const TileKernel* kernel : tile_kernels()) {
      if (!can_run(*kernel, problem)) continue;
      const Tiling tiling{kernel, random.between(1, 50), kWidestTile * random.between(1, 4),
                          random.between(1, 5), random.between(1, 50)};
      EXPECT_TRUE(same_bits(linear_with_tiling(layer.x, w, layer.options, &tiling), expected))
          << name_of(*kernel);
    }
  });
}

TEST(Tuning, IsUsedForItsProblemAlone) {
  std::string folder = testing::TempDir() + "plait-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  forget_tunings();
  const Weights weights{.packed = true, .columns = 512, .depth = 1024};
  const Problem problem{&weights, DType::float32, 30, 512};
  const Problem other{&weights, DType::float32, 33, 512};
  Tiling tuned = tiling_for(problem, 1);
  tuned.block_rows = 7;
  save_tiling(problem, 1, tuned);
  save_tiling(other, 2, tiling_for(other, 2));
  EXPECT_EQ(tiling_for(problem, 1), tuned);
  EXPECT_EQ(tiling_for({&weights, DType::bfloat16, 17, 512}, 1), tuned);
  EXPECT_EQ(tiling_for(problem, 2), choose_tiling(problem, host_platform(2)));
  EXPECT_EQ(tiling_for(other, 1), choose_tiling(other, host_platform(1)));
  std::filesystem::remove_all(folder);
  forget_tunings();
}

TEST(Tiling, PacksPlainOperandsOnlyWhereThatPays) {
  const auto packs = [](int64_t rows, int64_t size, int64_t leading) {
    const Weights b{
        .columns = size, .depth = size, .column_stride = 4, .depth_stride = 4 * leading};
    const Problem problem{&b, DType::float32, rows, size};
    const Tiling tiling = choose_tiling(problem, {32 * kKiB, 512 * kKiB, 1});
    return std::pair(packs_x(problem, tiling, leading), packs_weights(problem, tiling));
  };
  EXPECT_EQ(packs(64, 64, 64), std::pair(false, false));
  EXPECT_EQ(packs(112, 112, 112), std::pair(false, false));
  EXPECT_EQ(packs(112, 112, 1024), std::pair(true, true));  // its rows share sets of the cache
  EXPECT_EQ(packs(1024, 1024, 1024), std::pair(true, true));
  EXPECT_EQ(packs(1, 1024, 1024), std::pair(false, false));  // b is read just once
}

TEST(Scheduler, BalancesUnevenExpertsByCost) {
  const Weights weights{.packed = true, .experts = 3, .columns = 1024, .depth = 1024};
  const RowBlock blocks[] = {
      {.rows = 400, .expert = 0}, {.rows = 16, .expert = 1}, {.rows = 40, .expert = 2}};
  const Product product{.weights = &weights, .columns = {0, 1024}, .blocks = blocks};
  const Scheduler scheduler({&product, 1}, 8, 1);
  ASSERT_EQ(scheduler.threads(), 8);
  for (int thread = 0; thread < 8; ++thread) {
    int64_t results = 0;
    scheduler.for_each_slab(
        thread, [&](const Slab& slab) { results += slab.rows.size() * slab.columns.size(); });
    EXPECT_NEAR(results, 456 * 1024 / 8.0, 200 * kPanelColumns) << thread;
  }
}

class OnNodes : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, OnNodes, testing::Values(2, 6));

TEST_P(OnNodes, EachThreadReadsThePanelsOfItsOwnNode) {
  const int nodes = GetParam();
  const Topology topology =
      synthetic_topology("pack:" + std::to_string(nodes) + " [numa] core:4 pu:2");
  const int threads = 4 * nodes;
  const Weights weights{.packed = true, .columns = 6144, .depth = 4096};
  const std::vector<NodeShare> shares = shares_of_nodes(topology.cores, threads, weights.panels());
  ASSERT_EQ(std::ssize(shares), nodes);
  for (const int64_t rows : {1, 16, 1000}) {
    const RowBlock block{.rows = rows};
    const Product product{.weights = &weights, .columns = {0, 6144}, .blocks = {&block, 1}};
    const Scheduler scheduler({&product, 1}, threads, nodes);
    ASSERT_EQ(scheduler.threads(), threads);
    int64_t results = 0;
    for (int thread = 0; thread < threads; ++thread) {
      const Range own = shares[node_of_thread(topology.cores, thread, threads)].items;
      scheduler.for_each_slab(thread, [&](const Slab& slab) {
        EXPECT_GE(slab.columns.begin, own.begin * kPanelColumns) << rows << " rows";
        EXPECT_LE(slab.columns.end, own.end * kPanelColumns) << rows << " rows";
        results += slab.rows.size() * slab.columns.size();
      });
    }
    EXPECT_EQ(results, rows * 6144);
  }
}

}  // namespace
}  // namespace plait::kernels
