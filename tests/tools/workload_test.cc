#include "tools/workload.h"

#include <gtest/gtest.h>

#include "core/arithmetic.h"

namespace plait {
namespace {

TEST(Workload, TheCheckOfAProductRefusesAWrongOne) {
  WeightChoice choice("fp32-plain");
  choice.is_transposed = true;
  ColdWeights weights(choice, {5, 40});
  const Tensor x = random_array({3, 40}, DType::float32, 2);
  const Tensor result = linear(x, weights.next());
  EXPECT_TRUE(is_product(result, x, weights.values()));
  result.as<float>()[7] += 1e-3F;
  EXPECT_FALSE(is_product(result, x, weights.values()));
}

TEST(Workload, ADemandCountsOnlyTheExpertsThatMeetRows) {
  const ColdWeights experts(WeightChoice("bf16-plain"), {8, 16, 32});
  const Demand demand = experts.demand_of(10, DType::float32, 3);
  EXPECT_EQ(demand.operations, 2 * 10 * 16 * 32);
  EXPECT_EQ(demand.x_bytes, 10 * 32 * 4);
  EXPECT_EQ(demand.weight_bytes, 3 * 16 * 32 * 2);
}

TEST(Limits, AreTheLargerOfArithmeticAndReading) {
  constexpr int64_t kBytes = 1024 * kMiB;
  const LimitMeter meter(1);
  const double reading = 2 * kBytes / meter.best().read_bytes;
  Demand demand{
      .operations = 1, .x_bytes = kBytes, .weight_bytes = kBytes, .weight_footprint = kBytes};
  EXPECT_DOUBLE_EQ(meter.least_seconds(demand), reading);
  demand.operations = 3 * reading * meter.best().float_operations;
  EXPECT_DOUBLE_EQ(meter.least_seconds(demand), 3 * reading);
}

}  // namespace
}  // namespace plait
