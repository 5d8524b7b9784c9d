#pragma once

#include <span>
#include <vector>

#include "core/arithmetic.h"
#include "platform/topology.h"

// One rank on several NUMA nodes. Its threads keep to nodes in order, parts of a job go to threads
// in order, and so data that is cut in the same order is read where it lies.

namespace plait {

// The node of one of a rank's threads.
int node_of_thread(std::span<const Core> cores, int thread, int threads);

// The parts of a job that a thread runs. Few parts are spaced out, and so still use every node.
constexpr Range parts_of_thread(int64_t thread, int64_t threads, int64_t parts) {
  return {ceil_div(thread * parts, threads), ceil_div((thread + 1) * parts, threads)};
}

struct NodeShare {
  bool operator==(const NodeShare&) const = default;

  int node;
  Range items;
};

// Where items lie, if the threads split them evenly and in order.
std::vector<NodeShare> shares_of_nodes(std::span<const Core> cores, int threads, int64_t items);

// Moves equal items to those nodes, for the calling rank's cores. It does nothing on one node.
void spread_over_nodes(void* data, int64_t items, int64_t item_bytes, int threads);

}  // namespace plait
