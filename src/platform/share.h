#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "platform/topology.h"

namespace plait {

// The threads that one of `ranks` ranks can keep busy on its share of the cores.
inline int threads_for(const std::vector<Core>& share, int ranks) {
  return static_cast<int>(std::min<int64_t>(std::ssize(share), ceil_div(usable_cores(), ranks)));
}

}  // namespace plait
