#include "platform/numa.h"

namespace plait {

int node_of_thread(std::span<const Core> cores, int thread, int threads) {
  return cores[thread * cores.size() / threads].node;
}

std::vector<NodeShare> shares_of_nodes(std::span<const Core> cores, int threads, int64_t items) {
  std::vector<NodeShare> shares;
  for (int thread = 0; thread < threads; ++thread) {
    const int node = node_of_thread(cores, thread, threads);
    if (shares.empty() || shares.back().node != node) {
      shares.push_back({node, {shares.empty() ? 0 : shares.back().items.end}});
    }
    shares.back().items.end = (items * (thread + 1) + threads / 2) / threads;
  }
  return shares;
}

void spread_over_nodes(void* data, int64_t items, int64_t item_bytes, int threads) {
  const std::vector<NodeShare> shares = shares_of_nodes(cores_of_thread(), threads, items);
  if (shares.size() == 1) return;
  for (const NodeShare& share : shares) {
    move_to_node(static_cast<std::byte*>(data) + share.items.begin * item_bytes,
                 share.items.size() * item_bytes, share.node);
  }
}

}  // namespace plait
