#pragma once

#include <string>
#include <vector>

#include "tools/workload.h"

namespace plait {

struct TunedCandidate {
  std::string kernel;
  int64_t slab_rows = 0;
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t block_segments = 0;
  Timing timing;
  bool is_models_choice = false;
  bool is_chosen = false;
};

struct TuneOptions {
  DType x_dtype = DType::float32;
  int64_t rows = 0;
  double seconds = 0;  // for all the timing, roughly
  bool saves = true;
};

// Times tilings of x times these weights on the calling rank's threads, and returns them fastest
// first. Transposed weights stand for matmul, which runs the same product.
// The model's choice stands unless another is clearly faster. Throws if a result is wrong, or
// differs by a bit from another's.
std::vector<TunedCandidate> tune_linear(ColdWeights& weights, const TuneOptions& options);

}  // namespace plait
