#pragma once

#include <limits>
#include <vector>

#include "schedule/graph.h"

namespace plait {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

// How far the queues get. Each FIFO end has one queue and signals stay raised, so a task that can
// run stays runnable, and one interleaving gives the answer for all.
struct Progress {
  struct Lane {
    int node;       // the first that has not ended
    int piece = 0;  // the messages that it has moved on each port
    int port = 0;   // the first of its ports that is not ready
  };

  std::vector<int> order;  // the nodes that ended
  std::vector<Lane> lanes;
};

// Runs the queues with FIFOs of `depth` messages, each of at most `chunks_per_message` chunks.
Progress run_queues(const Graph& graph, int depth, int chunks_per_message);

}  // namespace plait
