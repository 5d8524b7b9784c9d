#pragma once

#include <vector>

#include "plait/kernels.h"

namespace plait {

// The catalog of the CUDA back end, which needs the plug-in but no GPU. Empty without the plug-in.
std::vector<Kernel> gpu_kernels();

}  // namespace plait
