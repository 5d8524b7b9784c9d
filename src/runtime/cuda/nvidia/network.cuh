#pragma once

#include "platform/gpu_driver.h"

namespace plait::cuda {

NetworkName name_nccl_network();
std::unique_ptr<Network> join_nccl_network(const NetworkName& name, int rank, int size, int device);

}  // namespace plait::cuda
