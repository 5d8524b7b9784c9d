#pragma once

#include "ops/layer_work.h"
#include "runtime/group_state.h"

namespace plait {

// Chooses a fused layer's schedule for the group's extents, and runs it on the GPU of its weights,
// with all columns in one pass. In the window a gate's partial sums are not interleaved.
void run_layer_on_gpu(GroupState& group, const Need& need, std::string_view algorithm,
                      const Header& header, const Arrays& arrays, const LayerWork& work);

// The RMSNorm of a result's rows, into a dense array. The weight is dense.
void normalise_on_gpu(const kernels::Destination& result, int64_t rows, DType dtype,
                      const TensorView& weight, float eps, void* out);

}  // namespace plait
