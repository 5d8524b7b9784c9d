#pragma once

#include <vector>

#include "plait/cuda.h"
#include "plait/weights.h"
#include "platform/memory.h"

// The GPU's side of array_forms.h and of packing.

namespace plait {

// The values of an array as floats on that GPU, in row-major order. A single one may be on the CPU.
const float* as_floats_on_gpu(std::string_view operation, std::string_view argument,
                              const TensorView& view, Scratch& scratch, int device);

// Copies an int32 or int64 vector from a GPU, and so waits for its stream.
std::vector<int64_t> read_integers(const TensorView& vector);

// For what is not packed on the GPU itself: `pack` gets copies on the CPU.
PackedWeight pack_through_cpu(const TensorView& weight, PackOptions options);
PackedWeight quantize_through_cpu(const TensorView& weight, WeightKind kind,
                                  const QuantizeOptions& options);

}  // namespace plait
