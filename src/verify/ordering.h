#pragma once

#include <vector>

#include "schedule/graph.h"

namespace plait {

// Asks whether node `earlier` ends before `later` in every run, by the order within queues,
// signals and messages. A full FIFO orders tasks too, but only at some depths, so it is left out.
struct Precedence {
  int earlier;
  int later;  // a node, or return_of(rank)
  int cell;   // what they contend for
  bool holds = false;
};

// Stands for the moment when all of a rank's queues have ended.
inline int return_of(const Graph& graph, int rank) { return graph.size() + rank; }

// Sets `holds` in each. `order` is one in which all nodes can run.
void decide(const Graph& graph, const std::vector<int>& order, std::vector<Precedence>& questions);

}  // namespace plait
