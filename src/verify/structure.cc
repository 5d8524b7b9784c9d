#include <algorithm>

#include "schedule/goal.h"
#include "schedule/text.h"
#include "verify/checks.h"

namespace plait {
namespace {

using enum FindingKind;

int64_t total_count(const std::vector<Slice>& slices) {
  int64_t total = 0;
  for (const Slice& slice : slices) total += slice.count;
  return total;
}

// The cells of an operand.
struct Span {
  int first = kNone;
  int end = 0;
  bool is_written = false;
  const Slice* slice = nullptr;
};

class TaskCheck {
 public:
  // `spans` is room to work in, which the tasks share.
  TaskCheck(const Subject& subject, int node, std::vector<Span>& spans, Findings& findings)
      : goal_(subject.goal),
        cells_(subject.cells),
        task_(subject.graph.task(node)),
        node_(node),
        rank_(subject.graph.rank_of(node)),
        spans_(spans),
        findings_(findings) {}

  void run() {
    if (task_.kind > TaskKind::wait) {
      refuse("there is no task kind {}", static_cast<int>(task_.kind));
    } else if (task_.kind == TaskKind::signal || task_.kind == TaskKind::wait) {
      check_synchronisation();
    } else if (check_operands(task_.sources) && check_operands(task_.destinations) &&
               check_shape()) {
      check_overlap();
    }
  }

 private:
  template <typename... Args>
  bool refuse(fmt::format_string<const Args&...> format, const Args&... args) {
    findings_.add_at<Args...>(node_, malformed, format, args...);
    return false;
  }

  bool check_rank(int peer) {
    return (peer >= 0 && peer < goal_.ranks) ||
           refuse("rank {} is not one of the {} ranks", peer, goal_.ranks);
  }

  bool check_host(int peer) {
    return host_of(goal_, peer) == host_of(goal_, rank_) ||
           refuse("rank {} is on another host than rank {}, so only messages reach it", peer,
                  rank_);
  }

  void check_synchronisation() {
    if (!task_.sources.empty() || !task_.destinations.empty() || task_.epilogue) {
      refuse("a {} has neither operands nor an epilogue", name_of(task_.kind));
    }
    if (task_.tag < 0) refuse("tag {} is negative", task_.tag);
    if (task_.kind == TaskKind::wait && check_rank(task_.peer)) check_host(task_.peer);
  }

  bool check_operand(const Slice& slice) {
    if (slice.buffer > Buffer::message) {
      return refuse("there is no buffer {}", static_cast<int>(slice.buffer));
    }
    if (!check_rank(slice.rank)) return false;
    if (slice.count < 0) return refuse("count {} is negative", slice.count);
    if (slice.buffer == Buffer::message) {
      if (slice.rank == rank_) return refuse("rank {} exchanges a message with itself", rank_);
      return slice.index >= 0 || refuse("channel {} is negative", slice.index);
    }
    const int size = cells_.count(slice.rank, slice.buffer);
    if (slice.index < 0 || slice.count > size - slice.index) {
      return refuse("{} is out of bounds: that buffer has {} chunk{}", describe(slice), size,
                    size == 1 ? "" : "s");
    }
    if (slice.rank != rank_ && slice.buffer != Buffer::scratch && !goal_.shared_arrays) {
      return refuse("{} is private to it, as the goal has no shared_arrays", describe(slice));
    }
    return check_host(slice.rank);
  }

  bool check_operands(const std::vector<Slice>& slices) {
    if (slices.empty()) return refuse("a {} needs a source and a destination", name_of(task_.kind));
    for (const Slice& slice : slices) {
      if (!check_operand(slice)) return false;
    }
    return true;
  }

  bool check_shape() {
    if (task_.kind == TaskKind::matmul) {
      if (!is_fused(goal_.operation)) return refuse("{} has no weights", name_of(goal_.operation));
      const int64_t read = total_count(task_.sources);
      const int64_t written = total_count(task_.destinations);
      return read == written || refuse("a matmul reads {} chunks but writes {}", read, written);
    }
    if (task_.kind == TaskKind::copy && (task_.sources.size() > 1 || task_.epilogue)) {
      return refuse("a copy has one source and no epilogue");
    }
    const int count = task_.sources.front().count;
    for (const auto* operands : {&task_.sources, &task_.destinations}) {
      for (const Slice& slice : *operands) {
        if (slice.count != count) {
          return refuse("operands have {} and {} chunks", count, slice.count);
        }
      }
    }
    return true;
  }

  // Chunks are processed in no defined order, so a shifted overlap has no meaning. A matmul's
  // operands are stacked, so even equal ones clash.
  void check_overlap() {
    spans_.clear();
    for (const auto* operands : {&task_.sources, &task_.destinations}) {
      for (const Slice& slice : *operands) {
        if (slice.buffer == Buffer::message || slice.count == 0) continue;
        const int first = cells_.of(slice);
        spans_.push_back({first, first + slice.count, operands == &task_.destinations, &slice});
      }
    }
    if (spans_.size() < 2) return;
    std::sort(spans_.begin(), spans_.end(), [](const Span& a, const Span& b) {
      return std::pair(a.first, !a.is_written) < std::pair(b.first, !b.is_written);
    });
    // Those so far that end last.
    Span any;
    Span written;
    for (const Span& span : spans_) {
      if (span.first == any.first && task_.kind != TaskKind::matmul) continue;
      const Span& other = span.is_written ? any : written;
      if (other.end > span.first) {
        refuse("{} overlaps {} in one task", describe(*span.slice, rank_),
               describe(*other.slice, rank_));
        return;
      }
      if (span.end > any.end) any = span;
      if (span.is_written && span.end > written.end) written = span;
    }
  }

  const Goal& goal_;
  const Cells& cells_;
  const Task& task_;
  int node_;
  int rank_;
  std::vector<Span>& spans_;
  Findings& findings_;
};

void check_scratch(const Subject& subject, Findings& findings) {
  const Goal& goal = subject.goal;
  if (goal.uniform) return;
  const bool only_moves =
      output_format(goal) == Format::input && goal.operation != Operation::custom;
  const Format last_format = only_moves ? Format::input : Format::output;
  const int extents = extent_count(goal);
  for (int rank = 0; rank < goal.ranks; ++rank) {
    int index = 0;
    for (const ChunkType& type : subject.graph.schedule.ranks[rank].scratch) {
      if (type.format > last_format || type.extent < 0 || type.extent >= extents) {
        findings.add(malformed, "rank {}'s scratch[{}] has format {} and extent {}, which {} lacks",
                     rank, index, name_of(type.format), type.extent, name_of(goal.operation));
      }
      ++index;
    }
  }
}

void check_owner(const Graph& graph, const std::vector<int>& end, Findings& findings) {
  if (end.empty()) return;
  const Graph::Port& first = graph.ports[end.front()];
  const Graph::Port& last = graph.ports[end.back()];
  if (graph.nodes[first.node].lane == graph.nodes[last.node].lane) return;
  const Slice& slice = graph.slice_of(first);
  if (findings.add_at(first.node, malformed,
                      "two queues of rank {} {} rank {} on channel {}, but each end of a FIFO "
                      "belongs to one queue",
                      graph.rank_of(first.node), first.sends ? "send to" : "receive from",
                      slice.rank, slice.index)) {
    findings.note(last.node);
  }
}

void check_counts(const Graph& graph, Findings& findings) {
  for (const Graph::Port& port : graph.ports) {
    if (!port.sends || port.other == kNone) continue;
    const Graph::Port& other = graph.ports[port.other];
    const int sent = graph.slice_of(port).count;
    const int taken = graph.slice_of(other).count;
    if (sent != taken &&
        findings.add_at(port.node, malformed, "a send has a count of {}, but its receive has {}",
                        sent, taken)) {
      findings.note(other.node);
    }
  }
}

}  // namespace

void check_structure(const Subject& subject, Findings& findings) {
  const Graph& graph = subject.graph;
  if (graph.schedule.fifo_depth < 1) {
    findings.add(malformed, "a FIFO holds at least 1 message, not {}", graph.schedule.fifo_depth);
  }
  check_scratch(subject, findings);
  std::vector<Span> spans;
  for (int node = 0; node < graph.size(); ++node) {
    TaskCheck(subject, node, spans, findings).run();
    const int first = graph.nodes[node].signal;
    if (graph.task(node).kind == TaskKind::signal && first != node &&
        findings.add_at(node, malformed, "rank {} raises signal {} twice", graph.rank_of(node),
                        graph.task(node).tag)) {
      findings.note(first);
    }
  }
  if (!findings.empty()) return;
  for (const Graph::Fifo& fifo : graph.fifos) {
    check_owner(graph, fifo.sends, findings);
    check_owner(graph, fifo.receives, findings);
  }
  if (findings.empty()) check_counts(graph, findings);
}

void check_leftovers(const Graph& graph, Findings& findings) {
  std::vector<bool> awaited(graph.size());
  for (const Graph::Node& node : graph.nodes) {
    if (node.task->kind == TaskKind::wait && node.signal != kNone) awaited[node.signal] = true;
  }
  for (int node = 0; node < graph.size(); ++node) {
    const Task& task = graph.task(node);
    if (task.kind == TaskKind::signal && !awaited[node]) {
      findings.add_at(node, malformed, "no task waits for rank {}'s signal {}", graph.rank_of(node),
                      task.tag);
    }
    for (const Graph::Port& port : graph.ports_of(node)) {
      if (!port.sends || port.other != kNone) continue;
      findings.add_at(node, malformed,
                      "rank {} never receives a message from rank {}, so the next call would",
                      graph.slice_of(port).rank, graph.rank_of(node));
    }
  }
}

void check_input_is_kept(const Subject& subject, Findings& findings) {
  if (subject.goal.in_place) return;
  for (int node = 0; node < subject.graph.size(); ++node) {
    for (const Slice& slice : subject.graph.task(node).destinations) {
      if (slice.buffer != Buffer::input || slice.count == 0) continue;
      findings.add_at(node, input_overwritten, "{} is written, but out of place it is read-only",
                      describe(slice));
    }
  }
}

}  // namespace plait
