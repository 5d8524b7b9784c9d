#pragma once

#include <memory>

#include "kernels/cuda/jobs.h"
#include "kernels/weights.h"

// On a GPU a packed weight is a plain row-major array, with N and K padded with zeros to multiples
// of 16, so that the libraries can read it where it lies. A gate's rows are not interleaved, and
// two int4 values share a byte. `column_scales` and `column_offsets` are [experts][N][groups].

namespace plait::cuda {

inline constexpr int64_t kWeightPadding = 16;

// From a plain array of floats on a GPU.
std::shared_ptr<const kernels::Weights> pack_floats(const kernels::Weights& plain);
// From a weight that was packed on the CPU.
std::shared_ptr<const kernels::Weights> upload(const kernels::Weights& packed, int device);

// The job that writes every expert as `rows` by `columns` values. It applies offsets and the scales
// of groups, and leaves those of whole rows to the epilogue.
Convert expansion(const kernels::Weights& weights, const Matrix& to, int64_t rows, int64_t columns);

// Writes [experts][N][K] to host memory.
void dequantise(const kernels::Weights& packed, float* values);

int64_t bytes_of(const kernels::Weights& packed);

}  // namespace plait::cuda
