#pragma once

#include <vector>

#include "plait/trace.h"
#include "schedule/cost.h"
#include "schedule/graph.h"

namespace plait {

// What both drawings of a trace show.
struct Trace::Data {
  // A message or a signal, between nodes that both run.
  struct Arrow {
    int from;
    int to;
  };

  Data(Schedule placed, const TraceOptions& options);

  int node_of(const TaskId& id) const {
    return graph.lanes[graph.first_lane[id.rank] + id.queue].begin + id.step;
  }
  bool runs(int node) const { return timeline.tasks[node].start >= 0; }
  // "send", "receive", "copy", "reduce", "matmul", "signal" or "wait"
  std::string_view role(int node) const;

  Schedule schedule;
  TraceOptions options;
  Graph graph;
  Report report;
  Timeline timeline;
  std::vector<Arrow> arrows;
  std::vector<bool> is_critical;  // by node
  std::vector<bool> is_at_fault;
};

}  // namespace plait
