#include "schedule/progress.h"

namespace plait {
namespace {

class Simulation {
 public:
  Simulation(const Graph& graph, int depth, int chunks_per_message)
      : graph_(graph),
        depth_(depth),
        chunks_per_message_(chunks_per_message),
        queued_(graph.fifos.size()),
        sleeper_(graph.fifos.size() * 2, kNone),
        first_waiter_(graph.size(), kNone),
        next_waiter_(graph.lanes.size(), kNone) {
    progress_.order.reserve(graph.size());
    for (const Graph::Lane& lane : graph.lanes) progress_.lanes.push_back({lane.begin});
    for (int lane = static_cast<int>(graph.lanes.size()); lane-- > 0;) awake_.push_back(lane);
  }

  Progress run() {
    while (!awake_.empty()) {
      const int lane = awake_.back();
      awake_.pop_back();
      while (progress_.lanes[lane].node < graph_.lanes[lane].end && try_step(lane)) {
      }
    }
    return std::move(progress_);
  }

 private:
  int& sleeper(int fifo, bool sends) { return sleeper_[fifo * 2 + (sends ? 1 : 0)]; }

  // If the lane cannot go on, this leaves it where whatever frees it will wake it.
  bool is_ready(int lane) {
    Progress::Lane& state = progress_.lanes[lane];
    const Graph::Node& node = graph_.nodes[state.node];
    if (node.task->kind == TaskKind::wait) {
      if (node.signal == kNone) return false;
      if (progress_.lanes[graph_.nodes[node.signal].lane].node > node.signal) return true;
      next_waiter_[lane] = first_waiter_[node.signal];
      first_waiter_[node.signal] = lane;
      return false;
    }
    for (; state.port < node.port_count; ++state.port) {
      const Graph::Port& port = graph_.ports[node.first_port + state.port];
      const int available = port.sends ? depth_ - queued_[port.fifo] : queued_[port.fifo];
      if (available <= port.earlier) {
        sleeper(port.fifo, port.sends) = lane;
        return false;
      }
    }
    return true;
  }

  bool is_last_piece(int node, int piece) const {
    if (chunks_per_message_ == kUnbounded || graph_.nodes[node].port_count == 0) return true;
    return int64_t{piece + 1} * chunks_per_message_ >= graph_.task(node).sources.front().count;
  }

  bool try_step(int lane) {
    if (!is_ready(lane)) return false;
    Progress::Lane& state = progress_.lanes[lane];
    const int node = state.node;
    for (const Graph::Port& port : graph_.ports_of(node)) {
      queued_[port.fifo] += port.sends ? 1 : -1;
      int& far_end = sleeper(port.fifo, !port.sends);
      if (far_end != kNone) awake_.push_back(far_end);
      far_end = kNone;
    }
    if (!is_last_piece(node, state.piece)) {
      state = {node, state.piece + 1};
      return true;
    }
    state = {node + 1};
    progress_.order.push_back(node);
    for (int waiter = first_waiter_[node]; waiter != kNone; waiter = next_waiter_[waiter]) {
      awake_.push_back(waiter);
    }
    return true;
  }

  const Graph& graph_;
  int depth_;
  int chunks_per_message_;
  Progress progress_;
  std::vector<int> awake_;
  std::vector<int> queued_;        // messages, by FIFO
  std::vector<int> sleeper_;       // the lane blocked at each end of each FIFO
  std::vector<int> first_waiter_;  // by signal node: a list of lanes
  std::vector<int> next_waiter_;
};

}  // namespace

Progress run_queues(const Graph& graph, int depth, int chunks_per_message) {
  return Simulation(graph, depth, chunks_per_message).run();
}

}  // namespace plait
