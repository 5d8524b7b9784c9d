#pragma once

#include <vector>

#include "plait/schedule.h"

namespace plait {

// One chunk's journey. Every operation is a set of these, whatever the algorithm.
struct Flow {
  std::vector<Slice> terms;    // a host's in rank order; a flow that only moves data has one
  std::vector<Slice> results;  // where the terms' sum has to be
  bool sums = false;           // even one term is converted, as a sum of one
  bool epilogue = false;       // the results are the caller's
};

// From every input chunk to the output chunks that depend on it, by block and then by chunk.
// Fused layers put their matmul at one end of these.
std::vector<Flow> flows_of(const Schedule& schedule);

// Each host with the stand-ins for its slices. The hosts are in canonical order, which is that of
// their first slices.
using HostSlices = std::vector<std::pair<int, std::vector<Slice>>>;
HostSlices by_host(const Goal& goal, const std::vector<Slice>& slices,
                   const std::vector<Slice>& stand_ins);

// Adds the tasks with which `rank` sums the flow's terms into its results, in canonical order.
// `readable` stands for the terms, one for one.
void add_sum(Schedule& schedule, int rank, int queue, const Flow& flow,
             const std::vector<Slice>& readable);

// Every rank with a result reads all the terms where they lie. `connect` makes that possible.
void add_flows(Schedule& schedule, int queue, const std::vector<Flow>& flows);

// The format of a flow's value once its terms are summed.
Format result_format(const Schedule& schedule, const Flow& flow);

}  // namespace plait
