#include <algorithm>

#include "schedule/goal.h"
#include "schedule/progress.h"
#include "schedule/text.h"
#include "verify/checks.h"

namespace plait {
namespace {

// The most that MSCCL and its forks put in one message, however small the chunks.
constexpr int kMostChunksPerMessage = 71;

// Why a lane is stuck.
struct Blockage {
  int lane = kNone;  // the lane that could free it, if any
  std::string reason;
};

class Deadlock {
 public:
  Deadlock(const Graph& graph, const Progress& progress) : graph_(graph), progress_(progress) {}

  // Follows each stuck lane to a cycle, or to a wait that nothing can end.
  void report(std::string_view when, Findings& findings) const {
    std::vector<int> first_seen_from(graph_.lanes.size(), kNone);
    for (int start = 0; start < std::ssize(graph_.lanes); ++start) {
      if (!is_stuck(start) || first_seen_from[start] != kNone) continue;
      int last = start;
      int lane = start;
      while (lane != kNone && first_seen_from[lane] == kNone) {
        first_seen_from[lane] = start;
        last = lane;
        lane = blockage(lane).lane;
      }
      if (lane == kNone) {
        const int node = progress_.lanes[last].node;
        if (findings.add(FindingKind::deadlock, "{}rank {} waits for what never comes", when,
                         graph_.rank_of(node))) {
          findings.note(node, blockage(last).reason);
        }
      } else if (first_seen_from[lane] == start) {
        report_cycle(lane, when, findings);
      }
    }
  }

 private:
  bool is_stuck(int lane) const { return progress_.lanes[lane].node < graph_.lanes[lane].end; }

  Blockage blockage(int lane) const {
    const Graph::Node& node = graph_.nodes[progress_.lanes[lane].node];
    if (node.task->kind == TaskKind::wait) {
      if (node.signal == kNone) return {kNone, "no task raises it"};
      return {graph_.nodes[node.signal].lane,
              fmt::format("waits for step {} of that rank's queue {}", graph_.label_of(node.signal),
                          graph_.lane_of(node.signal).queue)};
    }
    const Graph::Port& port = graph_.ports[node.first_port + progress_.lanes[lane].port];
    const Graph::Fifo& fifo = graph_.fifos[port.fifo];
    const int peer = graph_.slice_of(port).rank;
    if (!port.sends) {
      if (port.other == kNone) {
        return {kNone,
                fmt::format("rank {} sends only {} of the {} messages awaited on this channel",
                            peer, fifo.sends.size(), fifo.receives.size())};
      }
      return {lane_at(port.other), fmt::format("waits for a message from rank {}", peer)};
    }
    const int receiver = fifo.receives.empty() ? kNone : lane_at(fifo.receives.front());
    return {receiver != kNone && is_stuck(receiver) ? receiver : kNone,
            fmt::format("waits for room in the FIFO to rank {}, which has {} slots", peer,
                        graph_.schedule.fifo_depth)};
  }

  int lane_at(int port) const { return graph_.nodes[graph_.ports[port].node].lane; }

  void report_cycle(int first, std::string_view when, Findings& findings) const {
    std::vector<int> nodes;
    std::vector<std::string> reasons;
    for (int lane = first; nodes.empty() || lane != first;) {
      Blockage next = blockage(lane);
      nodes.push_back(progress_.lanes[lane].node);
      reasons.push_back(std::move(next.reason));
      lane = next.lane;
    }
    if (findings.add(FindingKind::deadlock, "{}a cycle of waits runs through {} queue{}", when,
                     nodes.size(), nodes.size() == 1 ? "" : "s")) {
      findings.note_chain(nodes, reasons);
    }
  }

  const Graph& graph_;
  const Progress& progress_;
};

// The call size above which a message holds at most `chunks` chunks.
double size_above(const Goal& goal, const Usage& usage, int chunks) {
  if (chunks == kMostChunksPerMessage) return 0;
  const int blocks = most_blocks(goal);
  return static_cast<double>(usage.message_bytes) * blocks * goal.chunks_per_block / (chunks + 1);
}

// Smaller messages are more messages. This tries each way of cutting, from the smallest calls up.
void check_sizes(const Graph& graph, const Usage& usage, Findings& findings,
                 std::vector<std::string>& warnings) {
  int largest = 1;
  for (const Graph::Port& port : graph.ports) {
    largest = std::max(largest, graph.slice_of(port).count);
  }
  const Goal& goal = graph.schedule.goal;
  for (int chunks = std::min(largest - 1, kMostChunksPerMessage); chunks >= 1; --chunks) {
    const auto min_bytes = static_cast<double>(usage.min_bytes);
    if (chunks > 1 && size_above(goal, usage, chunks - 1) < min_bytes) continue;
    const Progress progress = run_queues(graph, graph.schedule.fifo_depth, chunks);
    if (std::ssize(progress.order) == graph.size()) continue;
    const double above = size_above(goal, usage, chunks);
    if (usage.max_bytes > 0 && above >= static_cast<double>(usage.max_bytes)) {
      warnings.push_back(fmt::format("it would deadlock in calls above {}, but allows only {}",
                                     describe_bytes(above),
                                     describe_bytes(static_cast<double>(usage.max_bytes))));
    } else {
      const std::string when = fmt::format("in calls above {}, where a message holds {} chunk{}, ",
                                           describe_bytes(above), chunks, chunks == 1 ? "" : "s");
      Deadlock(graph, progress).report(when, findings);
    }
    return;
  }
}

}  // namespace

std::vector<int> check_progress(const Graph& graph, const Usage& usage, Findings& findings,
                                std::vector<std::string>& warnings) {
  const bool cuts = usage.message_bytes > 0 && graph.schedule.goal.uniform;
  Progress progress = run_queues(graph, graph.schedule.fifo_depth, kUnbounded);
  if (std::ssize(progress.order) < graph.size()) {
    Deadlock(graph, progress).report(cuts ? "at every size, " : "", findings);
    return run_queues(graph, kUnbounded, kUnbounded).order;
  }
  if (cuts) check_sizes(graph, usage, findings, warnings);
  return std::move(progress.order);
}

}  // namespace plait
