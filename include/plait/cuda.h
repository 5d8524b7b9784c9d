#pragma once

#include "plait/tensor.h"

// An operation whose arrays are on a GPU runs there. It is enqueued on the calling thread's stream
// for that GPU, and returns without waiting. docs/cuda.md has the rules.

namespace plait::cuda {

// 0 where the back end was not built, or finds no driver or no GPU.
int device_count();

// The cudaStream_t of this thread's calls on that GPU. At first it is null, the default stream. A
// stream must outlive the arrays that were made on it.
void* stream(int device);
void set_stream(int device, void* stream);

// A dense copy on that GPU, or on kCpu. It waits for the stream.
Tensor copy_to(const TensorView& array, int device);

}  // namespace plait::cuda
