#include "schedule/goal.h"
#include "schedule/text.h"
#include "verify/checks.h"

namespace plait {
namespace {

// A message has the type of what was sent, so tasks are checked in an order in which they can run.
class TypeCheck {
 public:
  TypeCheck(const Subject& subject, Types& types, Findings& findings)
      : graph_(subject.graph), goal_(subject.goal), types_(types), findings_(findings) {}

  void check(int node) {
    node_ = node;
    const Task& task = graph_.task(node);
    if (task.sources.empty()) return;
    port_ = graph_.nodes[node].first_port;
    const bool stacked = task.kind == TaskKind::matmul;
    Format source_format = Format::input;
    extents_.clear();
    for (const Slice& source : task.sources) {
      load(source);
      if (operand_.empty()) continue;
      source_format = operand_.front().format;
      check_source(task, source, source_format);
      if (stacked || extents_.empty()) {
        for (const ChunkType& chunk : operand_) extents_.push_back(chunk.extent);
      }
      check_chunks(source, source_format, extents_.size() - operand_.size());
    }
    if (extents_.empty()) return;

    const Format format = task.kind == TaskKind::copy ? source_format : result_format(task);
    types_.results[node] = format;
    size_t offset = 0;
    for (const Slice& destination : task.destinations) {
      if (destination.buffer == Buffer::message) {
        ChunkType* sent = types_.messages.data() + types_.first_chunk[port_++];
        for (int i = 0; i < destination.count; ++i) sent[i] = {format, extents_[offset + i]};
      } else {
        load(destination);
        check_chunks(destination, format, offset);
      }
      check_width(destination, format);
      if (stacked) offset += destination.count;
    }
  }

 private:
  template <typename... Args>
  void refuse(fmt::format_string<const Args&...> format, const Args&... args) {
    findings_.add_at<Args...>(node_, FindingKind::malformed, format, args...);
  }

  ChunkType type_at(const Slice& slice, int i) const {
    return chunk_type(graph_.schedule, slice.rank, slice.buffer, slice.index + i);
  }

  void load(const Slice& slice) {
    operand_.clear();
    if (slice.buffer == Buffer::message) {
      const auto first = types_.messages.begin() + types_.first_chunk[port_++];
      operand_.assign(first, first + slice.count);
    } else {
      for (int i = 0; i < slice.count; ++i) operand_.push_back(type_at(slice, i));
    }
  }

  void check_chunks(const Slice& slice, Format format, size_t offset) {
    const int rank = graph_.rank_of(node_);
    for (size_t i = 0; i < operand_.size(); ++i) {
      if (operand_[i].format != format) {
        refuse("{} has format {} where {} is needed; only a reduce converts", describe(slice, rank),
               name_of(operand_[i].format), name_of(format));
        return;
      }
      if (operand_[i].extent != extents_[offset + i]) {
        refuse("{} has extent {} where the source has extent {}, so their sizes may differ",
               describe(slice, rank), operand_[i].extent, extents_[offset + i]);
        return;
      }
    }
  }

  void check_width(const Slice& slice, Format format) {
    const int rank = graph_.rank_of(node_);
    if (format == Format::input && slice.rank != rank &&
        input_width_symbol(goal_, slice.rank) != input_width_symbol(goal_, rank)) {
      refuse("input rows pass between ranks {} and {}, whose K may differ", rank, slice.rank);
    }
  }

  // In a layer each format has a row width of its own, so nothing converts freely.
  void check_source(const Task& task, const Slice& source, Format format) {
    check_width(source, format);
    if (task.kind == TaskKind::copy || !is_fused(goal_.operation)) return;
    const Format wanted = task.kind == TaskKind::matmul ? Format::input : Format::partial;
    if (format != wanted) {
      refuse("a layer's {} reads format {}, not {}", name_of(task.kind), name_of(wanted),
             name_of(format));
    }
  }

  Format result_format(const Task& task) {
    const Format natural = message_format(goal_, task.epilogue);
    if (is_fused(goal_.operation)) return natural;
    if (!is_reduction(goal_.operation) && goal_.operation != Operation::custom) {
      refuse("{} only moves data, so it has no reduce", name_of(goal_.operation));
    }
    for (const Slice& destination : task.destinations) {
      if (destination.buffer != Buffer::message) return type_at(destination, 0).format;
    }
    return natural;
  }

  const Graph& graph_;
  const Goal& goal_;
  Types& types_;
  Findings& findings_;
  int node_ = 0;
  int port_ = 0;
  std::vector<int> extents_;  // of the task's result
  std::vector<ChunkType> operand_;
};

}  // namespace

Types check_types(const Subject& subject, const std::vector<int>& order, Findings& findings) {
  const Graph& graph = subject.graph;
  Types types{.results = std::vector<Format>(graph.size()),
              .first_chunk = std::vector<int>(graph.ports.size())};
  int chunks = 0;
  for (size_t i = 0; i < graph.ports.size(); ++i) {
    const Graph::Port& port = graph.ports[i];
    if (!port.sends) continue;
    types.first_chunk[i] = chunks;
    if (port.other != kNone) types.first_chunk[port.other] = chunks;
    chunks += graph.slice_of(port).count;
  }
  types.messages.resize(chunks);
  if (subject.goal.uniform) return types;
  TypeCheck check(subject, types, findings);
  for (const int node : order) check.check(node);
  return types;
}

}  // namespace plait
