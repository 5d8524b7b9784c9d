#include "schedule/cost.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "schedule/goal.h"
#include "schedule/graph.h"

namespace plait {
namespace {

// A time, and the task whose end decided it.
struct Moment {
  double time = 0;
  int cause = kNone;
};

void delay(Moment& moment, const Moment& until) {
  if (until.time > moment.time || moment.cause == kNone) {
    moment = {std::max(moment.time, until.time), until.cause};
  }
}

class Prediction {
 public:
  Prediction(const Schedule& schedule, const Machine& machine, const ChunkCost& chunk)
      : graph_(schedule),
        machine_(machine),
        chunk_(chunk),
        hosts_(number_hosts(schedule.goal)),
        rank_free_(schedule.ranks.size()),
        link_free_(schedule.ranks.size()),
        ready_(graph_.size()),
        unmet_(graph_.size()),
        first_waiter_(graph_.size(), kNone),
        next_waiter_(graph_.size(), kNone),
        message_formats_(graph_.ports.size()) {
    timeline_.tasks.resize(graph_.size());
    for (int node = 0; node < graph_.size(); ++node) count_needs(node);
  }

  Timeline run() {
    Moment finish;
    while (!runnable_.empty()) {
      const int node = runnable_.top().second;
      runnable_.pop();
      delay(finish, run_task(node));
    }
    timeline_.total = finish.time;
    for (int node = finish.cause; node != kNone; node = ready_[node].cause) {
      timeline_.critical_path.push_back(node);
    }
    std::reverse(timeline_.critical_path.begin(), timeline_.critical_path.end());
    return std::move(timeline_);
  }

 private:
  void count_needs(int node) {
    int& unmet = unmet_[node];
    if (graph_.step_of(node) > 0) ++unmet;
    for (const Graph::Port& port : graph_.ports_of(node)) unmet += port.sends ? 0 : 1;
    if (graph_.task(node).kind == TaskKind::wait) {
      ++unmet;
      const int signal = graph_.nodes[node].signal;
      if (signal != kNone) next_waiter_[node] = std::exchange(first_waiter_[signal], node);
    }
    if (unmet == 0) runnable_.emplace(0, node);
  }

  void meet_need(int node, const Moment& when) {
    delay(ready_[node], when);
    if (--unmet_[node] == 0) runnable_.emplace(ready_[node].time, node);
  }

  Format format_of(const Slice& slice) const {
    const Schedule& schedule = graph_.schedule;
    const bool exists = slice.rank >= 0 && slice.rank < schedule.goal.ranks && slice.index >= 0 &&
                        slice.index < chunk_count(schedule, slice.rank, slice.buffer);
    if (!exists) return Format::input;
    return std::min(chunk_type(schedule, slice.rank, slice.buffer, slice.index).format,
                    Format::output);
  }

  double bytes_of(const Slice& slice, Format format) const {
    return chunk_.bytes[static_cast<size_t>(format)] * std::max(slice.count, 0);
  }

  // Returns its duration, and sets the format of its result.
  double price(int node, Format& format) const {
    const Task& task = graph_.task(node);
    double seconds = 0;
    double latency = 0;
    const auto charge = [&](const Slice& slice) {
      const bool is_peers = slice.buffer != Buffer::message && slice.rank != graph_.rank_of(node);
      if (is_peers) latency = machine_.within_host.latency;
      seconds += bytes_of(slice, format) /
                 (is_peers ? machine_.within_host.bandwidth : machine_.memory_bandwidth);
    };
    int port = graph_.nodes[node].first_port;
    for (const Slice& slice : task.sources) {
      format = slice.buffer == Buffer::message ? message_formats_[port++] : format_of(slice);
      charge(slice);
      if (task.kind == TaskKind::matmul) {
        seconds += chunk_.flops * std::max(slice.count, 0) / machine_.flops;
      }
    }
    if (task.kind != TaskKind::copy) format = message_format(graph_.schedule.goal, task.epilogue);
    for (const Slice& slice : task.destinations) {
      if (slice.buffer != Buffer::message) format = format_of(slice);
    }
    for (const Slice& slice : task.destinations) charge(slice);
    return seconds + latency;
  }

  double arrival(int sender, int receiver, double bytes, double sent) {
    if (hosts_[sender] == hosts_[receiver]) {
      return sent + bytes / machine_.within_host.bandwidth + machine_.within_host.latency;
    }
    double& out = link_free_[hosts_[sender]].out;
    double& in = link_free_[hosts_[receiver]].in;
    out = in = std::max({sent, out, in}) + bytes / machine_.between_hosts.bandwidth;
    return out + machine_.between_hosts.latency;
  }

  Moment run_task(int node) {
    const int rank = graph_.rank_of(node);
    Moment& start = ready_[node];
    if (rank_free_[rank].time > start.time) start = rank_free_[rank];
    Format format = Format::input;
    const Moment end{start.time + price(node, format), node};
    timeline_.tasks[node] = {start.time, end.time};
    rank_free_[rank] = end;

    if (node + 1 < graph_.lane_of(node).end) meet_need(node + 1, end);
    for (int waiter = first_waiter_[node]; waiter != kNone; waiter = next_waiter_[waiter]) {
      const double latency = graph_.rank_of(waiter) == rank ? 0 : machine_.within_host.latency;
      meet_need(waiter, {end.time + latency, node});
    }
    for (const Graph::Port& port : graph_.ports_of(node)) {
      if (!port.sends || port.other == kNone) continue;
      const int receiver = graph_.ports[port.other].node;
      const double bytes = bytes_of(graph_.slice_of(port), format);
      message_formats_[port.other] = format;
      meet_need(receiver, {arrival(rank, graph_.rank_of(receiver), bytes, end.time), node});
    }
    return end;
  }

  struct LinkUse {
    double out = 0;
    double in = 0;
  };
  using Entry = std::pair<double, int>;

  const Graph graph_;
  const Machine& machine_;
  const ChunkCost& chunk_;
  std::vector<int> hosts_;
  std::vector<Moment> rank_free_;
  std::vector<LinkUse> link_free_;  // by host
  std::vector<Moment> ready_;
  std::vector<int> unmet_;
  std::vector<int> first_waiter_;  // by signal node: a list of wait nodes
  std::vector<int> next_waiter_;
  std::vector<Format> message_formats_;  // by receiving port
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> runnable_;
  Timeline timeline_;
};

}  // namespace

Timeline predict(const Schedule& schedule, const Machine& machine, const ChunkCost& chunk) {
  return Prediction(schedule, machine, chunk).run();
}

}  // namespace plait
