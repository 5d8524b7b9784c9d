#pragma once

#include "plait/algorithms.h"

namespace plait {

// The meshes keep the canonical order on any hosts.
Schedule one_shot(Goal goal);      // every rank reads all that it needs
Schedule two_shot(Goal goal);      // each rank finishes one part, and the others read that
Schedule direct(Goal goal);        // each rank finishes one part, into the others' arrays
Schedule hierarchical(Goal goal);  // a block, or a host's sum, crosses to each host once
Schedule pairwise(Goal goal);      // in step i, each rank sends to the one i places on
// A fused layer in tiles, so that one is in transit while the next is multiplied.
Schedule pipelined(Goal goal);
// The same within one host, for ranks that can move data while they multiply, as GPUs can.
Schedule overlapped(Goal goal);

Schedule ring(Goal goal);
Schedule halving_doubling(Goal goal);
Schedule bruck(Goal goal);
Schedule binomial_tree(Goal goal);

// The algorithms among which the planner chooses. They all give the same bits, also where `narrows`
// says that partial sums are rounded each time that they are stored.
std::vector<std::string_view> planner_candidates(const Goal& goal, bool narrows = false);

}  // namespace plait
