#pragma once

#include <vector>

#include "algorithms/flow.h"

// A route replaces flows by stages of shorter flows, through scratch on other ranks.

namespace plait {

using Stages = std::vector<std::vector<Flow>>;
using Route = Stages (*)(Schedule& schedule, const std::vector<Flow>& flows);

// No stop on the way.
Stages straight(Schedule& schedule, const std::vector<Flow>& flows);

// Flow i is summed on rank i mod P alone, and read from there.
Stages through_owners(Schedule& schedule, const std::vector<Flow>& flows);

// Each host sums its own terms, one rank sums the hosts, and one rank a host passes the result on.
Stages through_hosts(Schedule& schedule, const std::vector<Flow>& flows);
// The rank that sums the hosts, for the flow with that index.
int owner_across_hosts(const Flow& flow, size_t index);

}  // namespace plait
