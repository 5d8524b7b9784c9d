#pragma once

#include <cstdint>
#include <span>

#include "plait/dtype.h"

namespace plait::kernels {

// out = row / sqrt(mean(row^2) + eps) * weight, in fp32 and rounded once. `row` and `out` have one
// dtype; the dtypes are float32, bfloat16 or float16.
void rms_norm(const void* row, void* out, DType dtype, const void* weight, DType weight_dtype,
              int64_t count, float eps);

struct WeightedRow {
  const void* row = nullptr;
  float weight = 1;
};

// The sum of the rows times their weights, in fp32 and in order, rounded once.
void weighted_sum(std::span<const WeightedRow> rows, void* out, DType dtype, int64_t count);

}  // namespace plait::kernels
