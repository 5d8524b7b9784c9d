#pragma once

#include <memory>
#include <span>

#include "core/function_ref.h"
#include "kernels/weights.h"

// Between plain arrays and the packed format. The work is spread over the calling rank's threads.

namespace plait::kernels {

// Scales or offsets. A stride of 0 shares one along that axis.
struct Factors {
  float at(int64_t expert, int64_t row, int64_t group) const {
    return values[expert * expert_stride + (row >> row_shift) * row_stride + group * group_stride];
  }

  const float* values = nullptr;
  int64_t expert_stride = 0;
  int64_t row_stride = 0;
  int64_t group_stride = 0;
  int row_shift = 0;  // 7 for blocks of 128 rows
};

// `plain` has the format that the result is to have.
std::shared_ptr<const Weights> pack_weights(const Weights& plain, const Factors& scales,
                                            const Factors& offsets);

// `plain` holds floats and is contiguous along K. Throws if one is not finite.
std::shared_ptr<const Weights> quantise_weights(const Weights& plain, const WeightFormat& format);

// The same weights, in memory of their own.
std::shared_ptr<const Weights> copy_weights(const Weights& packed);

// A stretch of one row as it is stored: it stands for (value + offset) * scale.
struct UnpackedRun {
  int64_t expert = 0;
  int64_t row = 0;
  int64_t first = 0;  // along K
  std::span<const float> values;
  float scale = 1;
  float offset = -0.0F;  // adding it changes nothing, not even a zero's sign
};
// Visits all of them. One thread has all the runs of a row.
void unpack_weights(const Weights& packed, FunctionRef<void(const UnpackedRun&)> visit);

// Writes [experts][N][K].
void dequantise_weights(const Weights& packed, float* values);

}  // namespace plait::kernels
