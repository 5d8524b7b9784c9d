#include "verify/findings.h"

#include "schedule/text.h"

namespace plait {
namespace {

constexpr size_t kChainEnd = 4;

std::string location(std::string_view file, int line) {
  if (file.empty()) return line > 0 ? fmt::format("line {}: ", line) : "";
  if (line > 0) return fmt::format("{}:{}: ", printable(file), line);
  return fmt::format("{}: ", printable(file));
}

}  // namespace

std::string_view name_of(FindingKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"deadlock", "race", "wrong_result",
                                                   "input_overwritten", "malformed"};
  return kNames[static_cast<size_t>(kind)];
}

std::string headline(const Finding& finding) {
  if (finding.repeats == 0) return finding.message;
  return fmt::format("{} (and {} more like it)", finding.message, finding.repeats);
}

std::string describe(const Note& note, std::string_view file) {
  return location(file, note.line) + note.text;
}

std::string describe(const Finding& finding, std::string_view file) {
  const int line = finding.notes.empty() ? 0 : finding.notes.front().line;
  std::string text =
      fmt::format("{}{}: {}", location(file, line), name_of(finding.kind), headline(finding));
  for (const Note& note : finding.notes) text += "\n  " + describe(note, file);
  return text;
}

std::string describe(const Report& report, std::string_view file) {
  std::string text;
  for (const Finding& finding : report.findings) text += describe(finding, file) + '\n';
  for (const std::string& warning : report.warnings) {
    text += fmt::format("{}warning: {}\n", location(file, 0), warning);
  }
  if (!text.empty()) text.pop_back();
  return text;
}

TaskId id_of(const Graph& graph, int node) {
  return {graph.rank_of(node), graph.lane_of(node).queue, graph.step_of(node)};
}

bool Findings::start(FindingKind kind, fmt::string_view format, fmt::format_args args) {
  for (size_t i = 0; i < causes_.size(); ++i) {
    if (causes_[i] == format) {
      ++list_[i].repeats;
      return false;
    }
  }
  causes_.push_back(format);
  list_.push_back({.kind = kind, .message = fmt::vformat(format, args)});
  return true;
}

void Findings::note(int node, std::string_view remark) {
  const Task& task = graph_.task(node);
  const TaskId id = id_of(graph_, node);
  std::string text = fmt::format("rank {}, queue {}, step {}: {}", id.rank, id.queue,
                                 graph_.label_of(node), describe(task, id.rank));
  if (!remark.empty()) text += fmt::format(": {}", remark);
  latest().notes.push_back({id, task.line, graph_.label_of(node), std::move(text)});
}

void Findings::note_chain(const std::vector<int>& nodes, const std::vector<std::string>& remarks) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    note(nodes[i], remarks[i]);
    if (i + 1 == kChainEnd && nodes.size() > 3 * kChainEnd) {
      const size_t skipped = nodes.size() - 2 * kChainEnd;
      latest().notes.back().text += fmt::format(" ({} more tasks follow, and then:)", skipped);
      i += skipped;
    }
  }
}

}  // namespace plait
