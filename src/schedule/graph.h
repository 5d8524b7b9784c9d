#pragma once

#include <span>
#include <vector>

#include "plait/schedule.h"

namespace plait {

inline constexpr int kNone = -1;

// A schedule's tasks, numbered by rank, queue and step, with each receive matched to its send and
// each wait to its signal. It borrows the schedule, which need not be sound.
struct Graph {
  struct Node {
    const Task* task;
    int lane;
    int first_port;
    int port_count;
    int signal;  // the node that first raises the signal that this one names, or kNone
  };

  // A queue.
  struct Lane {
    int rank;
    int queue;
    int begin;  // its nodes
    int end;
  };

  // A message operand. A node's incoming ones come first.
  struct Port {
    int node;
    int operand;
    int fifo;
    int other;    // the port at the far end, or kNone
    int earlier;  // the node's ports before this one on the same end of the same FIFO
    bool sends;
  };

  struct Fifo {
    std::vector<int> sends;  // ports
    std::vector<int> receives;
  };

  explicit Graph(const Schedule& schedule);

  int size() const { return static_cast<int>(nodes.size()); }
  const Task& task(int node) const { return *nodes[node].task; }
  const Lane& lane_of(int node) const { return lanes[nodes[node].lane]; }
  int rank_of(int node) const { return lane_of(node).rank; }
  int step_of(int node) const { return node - lane_of(node).begin; }
  // The number by which the schedule's author knows that step.
  int label_of(int node) const { return task(node).label >= 0 ? task(node).label : step_of(node); }
  std::span<const Port> ports_of(int node) const {
    return std::span(ports).subspan(nodes[node].first_port, nodes[node].port_count);
  }
  const Slice& slice_of(const Port& port) const {
    return (port.sends ? task(port.node).destinations : task(port.node).sources)[port.operand];
  }

  // Calls `visit` with each node that must end before this one starts, however deep the FIFOs.
  template <typename Visit>
  void for_each_predecessor(int node, const Visit& visit) const {
    if (step_of(node) > 0) visit(node - 1);
    if (task(node).kind == TaskKind::wait && nodes[node].signal != kNone) visit(nodes[node].signal);
    for (const Port& port : ports_of(node)) {
      if (!port.sends && port.other != kNone) visit(ports[port.other].node);
    }
  }

  const Schedule& schedule;
  std::vector<Node> nodes;
  std::vector<Lane> lanes;
  std::vector<int> first_lane;  // of each rank, and then the number of lanes
  std::vector<Port> ports;
  std::vector<Fifo> fifos;
};

}  // namespace plait
