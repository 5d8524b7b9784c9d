#include "core/device.h"

#include "core/fail.h"

namespace plait {

std::string name_device(int device) {
  return device == kCpu ? "the CPU" : "GPU " + std::to_string(device);
}

void refuse_device(std::string_view operation, std::string_view argument, int device, int wanted) {
  fail("{}: {} is on {}, but the call's first array is on {}", operation, argument,
       name_device(device), name_device(wanted));
}

void check_on_cpu(std::string_view operation, std::string_view argument, const TensorView& array) {
  if (!array.is_on_gpu()) return;
  fail("{0}: {1} is on {2}, and {0} takes only arrays in CPU memory", operation, argument,
       name_device(array.device));
}

}  // namespace plait
