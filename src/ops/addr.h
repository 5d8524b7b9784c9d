#pragma once

#include "kernels/addr.h"
#include "plait/addr.h"

namespace plait {

// The variant that addr runs for these arguments. Throws for any that addr would refuse.
const kernels::AddrKernel& addr_kernel_for(const TensorView& x, const TensorView& u,
                                           const TensorView& v, const AddrOptions& options);

// The bytes that it keeps for the factors of rows and columns.
int64_t addr_workspace_size(const TensorView& u, const TensorView& v);

}  // namespace plait
