#pragma once

#include <optional>

#include "tools/workload.h"

namespace plait {

// Checked timings of the operations on one rank, on the calling rank's threads.
class OneRankTrials {
 public:
  struct Sizes {
    int64_t m, n, k;
  };

  struct Outcome {
    Timing timing;
    double work = 0;  // operations, or for addr bytes
    double least_seconds = 0;
    bool is_right = true;
  };

  // The weights are for linear and grouped_linear.
  OneRankTrials(DType dtype, const WeightChoice& weights);

  // The grouped ones spread m rows unevenly over 16 matrices.
  Outcome linear(const Sizes& sizes);
  Outcome grouped_linear(const Sizes& sizes);
  Outcome matmul(const Sizes& sizes);
  Outcome grouped_matmul(const Sizes& sizes);
  // In place.
  Outcome addr(const Sizes& sizes);

 private:
  Outcome try_layer(const Sizes& sizes, const Dims& shape, const std::vector<int64_t>& ends);
  Outcome try_pairs(const Sizes& sizes, const std::vector<int64_t>& ends);
  Outcome time_product(const Demand& demand, FunctionRef<void()> run);

  DType dtype_;
  WeightChoice choice_;
  LimitMeter meter_;
  std::optional<ColdWeights> weights_;
};

}  // namespace plait
