#pragma once

#include <fmt/core.h>

#include <string_view>
#include <vector>

#include "plait/verify.h"
#include "schedule/graph.h"

namespace plait {

TaskId id_of(const Graph& graph, int node);

// Collects findings, and folds those of one cause into the first.
class Findings {
 public:
  explicit Findings(const Graph& graph) : graph_(graph) {}

  // Starts a finding and returns true, or counts a repeat and returns false. The format string
  // stands for the cause.
  template <typename... Args>
  [[gnu::cold]] bool add(FindingKind kind, fmt::format_string<const Args&...> format,
                         const Args&... args) {
    return start(kind, format, fmt::make_format_args(args...));
  }

  // The same, with a note that shows the task at fault.
  template <typename... Args>
  [[gnu::cold]] bool add_at(int node, FindingKind kind, fmt::format_string<const Args&...> format,
                            const Args&... args) {
    if (!start(kind, format, fmt::make_format_args(args...))) return false;
    note(node);
    return true;
  }

  // Adds a task to the latest finding, with a remark if there is one.
  void note(int node, std::string_view remark = "");
  // Adds a chain of tasks. A long one is shown by its two ends.
  void note_chain(const std::vector<int>& nodes, const std::vector<std::string>& remarks);

  Finding& latest() { return list_.back(); }
  bool empty() const { return list_.empty(); }
  std::vector<Finding> take() { return std::move(list_); }

 private:
  bool start(FindingKind kind, fmt::string_view format, fmt::format_args args);

  const Graph& graph_;
  std::vector<Finding> list_;
  std::vector<fmt::string_view> causes_;
};

}  // namespace plait
