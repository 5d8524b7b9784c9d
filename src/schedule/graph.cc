#include "schedule/graph.h"

#include <unordered_map>

namespace plait {
namespace {

using Index = std::unordered_map<uint64_t, int>;

uint64_t signal_key(int rank, int tag) {
  return uint64_t{static_cast<uint32_t>(rank)} << 32 | static_cast<uint32_t>(tag);
}

uint64_t fifo_key(int sender, int receiver, int channel) {
  return uint64_t{static_cast<uint16_t>(sender)} << 48 |
         uint64_t{static_cast<uint16_t>(receiver)} << 32 | static_cast<uint32_t>(channel);
}

void add_ports(Graph& graph, Index& fifos, int rank, const std::vector<Slice>& operands,
               bool sends) {
  for (int operand = 0; operand < std::ssize(operands); ++operand) {
    const Slice& slice = operands[operand];
    if (slice.buffer != Buffer::message) continue;
    const uint64_t key =
        sends ? fifo_key(rank, slice.rank, slice.index) : fifo_key(slice.rank, rank, slice.index);
    const auto [entry, is_new] = fifos.try_emplace(key, graph.fifos.size());
    if (is_new) graph.fifos.emplace_back();
    Graph::Fifo& fifo = graph.fifos[entry->second];
    std::vector<int>& end = sends ? fifo.sends : fifo.receives;
    const bool repeats = !end.empty() && graph.ports[end.back()].node == graph.size();
    const int earlier = repeats ? graph.ports[end.back()].earlier + 1 : 0;
    end.push_back(static_cast<int>(graph.ports.size()));
    graph.ports.push_back({graph.size(), operand, entry->second, kNone, earlier, sends});
  }
}

void match_messages(Graph& graph) {
  for (const Graph::Fifo& fifo : graph.fifos) {
    for (size_t i = 0; i < std::min(fifo.sends.size(), fifo.receives.size()); ++i) {
      graph.ports[fifo.sends[i]].other = fifo.receives[i];
      graph.ports[fifo.receives[i]].other = fifo.sends[i];
    }
  }
}

void match_signals(Graph& graph) {
  Index signals;
  for (int node = 0; node < graph.size(); ++node) {
    if (graph.task(node).kind != TaskKind::signal) continue;
    const uint64_t key = signal_key(graph.rank_of(node), graph.task(node).tag);
    graph.nodes[node].signal = signals.try_emplace(key, node).first->second;
  }
  for (Graph::Node& node : graph.nodes) {
    if (node.task->kind != TaskKind::wait) continue;
    const auto entry = signals.find(signal_key(node.task->peer, node.task->tag));
    if (entry != signals.end()) node.signal = entry->second;
  }
}

}  // namespace

Graph::Graph(const Schedule& schedule) : schedule(schedule) {
  size_t tasks = 0;
  for (const Schedule::Rank& rank : schedule.ranks) {
    for (const Queue& queue : rank.queues) tasks += queue.tasks.size();
  }
  nodes.reserve(tasks);
  ports.reserve(2 * tasks);
  Index fifo_index;
  for (int rank = 0; rank < std::ssize(schedule.ranks); ++rank) {
    first_lane.push_back(static_cast<int>(lanes.size()));
    int queue_index = 0;
    for (const Queue& queue : schedule.ranks[rank].queues) {
      const int lane = static_cast<int>(lanes.size());
      lanes.push_back({rank, queue_index++, size(), size() + static_cast<int>(queue.tasks.size())});
      for (const Task& task : queue.tasks) {
        const int first_port = static_cast<int>(ports.size());
        add_ports(*this, fifo_index, rank, task.sources, false);
        add_ports(*this, fifo_index, rank, task.destinations, true);
        nodes.push_back(
            {&task, lane, first_port, static_cast<int>(ports.size()) - first_port, kNone});
      }
    }
  }
  first_lane.push_back(static_cast<int>(lanes.size()));
  match_messages(*this);
  match_signals(*this);
}

}  // namespace plait
