#pragma once

#include <span>

#include "kernels/cuda/launcher.h"
#include "kernels/reduce.h"

// Each function enqueues on the calling thread's stream for the device, and does nothing for an
// empty job.

namespace plait::cuda {

Launcher& launcher();
void launch(const Job& job, int device);

// Between arrays of one shape and dtype, with any strides.
void copy(const TensorView& from, const TensorView& to);
void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, int device);
void copy_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t bytes, int device);

// A job from rows of `columns` contiguous values to as many rows, padded with zeros to `width`.
Convert conversion(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns,
                   int64_t width);
void fill(const Matrix& to, int64_t count, float value, int device);

// As kernels::reduce, to one destination.
void reduce(const kernels::Reduction& reduction, std::span<const kernels::Values> sources,
            kernels::Values destination, int64_t count, int device);

// Runs the job on the sum of any number of terms. An `out` of an 8-bit type gets wire.h's blocks.
void finish(Finish job, std::span<const Matrix> terms, int device);

}  // namespace plait::cuda
