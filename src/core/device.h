#pragma once

#include <string>
#include <string_view>

#include "plait/tensor.h"

namespace plait {

// "the CPU" or "GPU 1".
std::string name_device(int device);

[[noreturn]] void refuse_device(std::string_view operation, std::string_view argument, int device,
                                int wanted);

// Throws unless the argument is where the call runs: "linear: bias is on the CPU, but ...".
inline void check_device(std::string_view operation, std::string_view argument, int device,
                         int wanted) {
  if (device != wanted) refuse_device(operation, argument, device, wanted);
}

// For an operation that the CUDA back end lacks.
void check_on_cpu(std::string_view operation, std::string_view argument, const TensorView& array);

}  // namespace plait
