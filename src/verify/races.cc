#include "verify/checks.h"
#include "verify/ordering.h"

namespace plait {
namespace {

// Walks the tasks in one running order. If each access follows the cell's last write, and each
// write follows the reads since then, all conflicting accesses are ordered, by transitivity.
class Conflicts {
 public:
  explicit Conflicts(const Subject& subject)
      : graph_(subject.graph), cells_(subject.cells), history_(subject.cells.size()) {}

  std::vector<Precedence> collect(const std::vector<int>& order) {
    for (const int node : order) {
      const Task& task = graph_.task(node);
      for (const Slice& slice : task.sources) access(node, slice, false);
      for (const Slice& slice : task.destinations) access(node, slice, changes(task, slice));
    }
    return std::move(questions_);
  }

 private:
  struct History {
    int writer = kNone;
    int last_read = kNone;
  };
  struct Read {
    int node;
    int previous;
  };

  // A copy onto itself, as in place of a rank's own block, changes nothing.
  bool changes(const Task& task, const Slice& destination) const {
    const Slice& source = task.sources.front();
    return task.kind != TaskKind::copy || source.buffer == Buffer::message ||
           destination.buffer == Buffer::message || cells_.of(source) != cells_.of(destination);
  }

  void require(int earlier, int later, int cell) {
    if (earlier == kNone) return;
    if (later < graph_.size() && graph_.nodes[earlier].lane == graph_.nodes[later].lane) return;
    const bool repeats = !questions_.empty() && questions_.back().earlier == earlier &&
                         questions_.back().later == later;
    if (!repeats) questions_.push_back({earlier, later, cell});
  }

  void access(int node, const Slice& slice, bool writes) {
    if (slice.buffer == Buffer::message || slice.count == 0) return;
    const int first = cells_.of(slice);
    if (slice.buffer != Buffer::scratch && slice.rank != graph_.rank_of(node)) {
      require(node, return_of(graph_, slice.rank), first);
    }
    for (int cell = first; cell < first + slice.count; ++cell) {
      History& history = history_[cell];
      require(history.writer, node, cell);
      if (writes) {
        for (int read = history.last_read; read != kNone; read = reads_[read].previous) {
          require(reads_[read].node, node, cell);
        }
        history = {.writer = node};
      } else {
        reads_.push_back({node, history.last_read});
        history.last_read = static_cast<int>(reads_.size()) - 1;
      }
    }
  }

  const Graph& graph_;
  const Cells& cells_;
  std::vector<History> history_;
  std::vector<Read> reads_;
  std::vector<Precedence> questions_;
};

std::string_view verb(const Subject& subject, int node, int cell) {
  for (const Slice& slice : subject.graph.task(node).destinations) {
    if (slice.buffer == Buffer::message) continue;
    const int offset = cell - subject.cells.of(slice);
    if (offset >= 0 && offset < slice.count) return "writes it";
  }
  return "reads it";
}

}  // namespace

bool check_races(const Subject& subject, const std::vector<int>& order, Findings& findings) {
  const Graph& graph = subject.graph;
  std::vector<Precedence> questions = Conflicts(subject).collect(order);
  decide(graph, order, questions);
  bool ordered = true;
  for (const auto& [earlier, later, cell, holds] : questions) {
    if (holds) continue;
    ordered = false;
    const bool at_return = later >= graph.size();
    const bool is_new =
        at_return ? findings.add(FindingKind::race, "a rank may return while a peer still uses ")
                  : findings.add(FindingKind::race, "nothing orders two accesses to ");
    if (!is_new) continue;
    findings.latest().message += subject.cells.name(cell);
    findings.note(earlier, verb(subject, earlier, cell));
    if (!at_return) findings.note(later, verb(subject, later, cell));
  }
  return ordered;
}

}  // namespace plait
