#pragma once

#include "kernels/cuda/jobs.h"
#include "kernels/product.h"

// kernels::multiply for weights on a GPU. A product is over all its columns, and a gate's columns
// are not interleaved. An out_dtype of 8 bits stores wire.h's blocks, with a stride in words.

namespace plait::cuda {

// `in_groups` asks for the grouped kernel even if there is only one matrix.
void multiply(std::span<const kernels::Product> products, bool in_groups = false);

// The product's one block is divided among the experts by counts or ends that lie on the GPU.
// Returns false, and does nothing, if no kernel can do that for these types.
bool multiply_experts(const kernels::Product& product, const TensorView& given, bool are_ends);

// The job that applies the epilogue to `rows` rows of sums of N columns. It has no terms yet.
Finish epilogue_job(const kernels::Epilogue& epilogue, const kernels::Destination& destination,
                    int64_t rows, int64_t columns);

}  // namespace plait::cuda
