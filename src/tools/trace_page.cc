#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "schedule/goal.h"
#include "schedule/text.h"
#include "tools/trace.h"

namespace plait {
namespace {

constexpr int kMostTasks = 200'000;
constexpr int kLaneHeight = 30;
constexpr int kAxisHeight = 26;
constexpr int kBarHeight = 16;
// Percentages of the drawing's width.
constexpr double kThinnestBar = 0.15;
constexpr double kStuckWidth = 2;
constexpr double kTimeWidth = 96;

constexpr std::string_view kStyle = R"(
body { font: 14px/1.45 system-ui, sans-serif; color: #1f2933; margin: 24px; }
h1 { font-size: 20px; margin: 0; overflow-wrap: anywhere; }
p { margin: 4px 0; }
.quiet, text { color: #616e7c; fill: #616e7c; font-size: 12px; }
.legend { margin: 12px 0 8px; display: flex; flex-wrap: wrap; gap: 4px 16px; align-items: center; }
.legend > * { display: flex; align-items: center; gap: 5px; }
.legend svg { width: 16px; height: 12px; overflow: visible; }
.legend input { width: 90px; }
.chart { display: flex; border: 1px solid #d9dee3; border-radius: 6px; }
.names { flex: none; }
.scroll { flex: auto; overflow-x: auto; min-width: 0; }
.chart svg { display: block; }
.shade { fill: #f3f5f7; }
.grid { stroke: #e1e5e9; }
.copy { fill: #9aa5b1; } .send { fill: #5b9bd5; } .receive { fill: #7fc8b6; }
.reduce { fill: #f0b35b; } .matmul { fill: #a08ad6; } .signal, .wait { fill: #52606d; }
.stuck { fill: #fff; stroke: #616e7c; stroke-dasharray: 3 2; }
.critical { stroke: #111; stroke-width: 1.6; }
.fault { stroke: #d91e18; stroke-width: 3; stroke-dasharray: none; }
rect:target { fill: #d91e18; }
.arrow { stroke: #7b8794; stroke-opacity: .55; marker-end: url(#head); pointer-events: none; }
.arrow.critical { stroke: #111; stroke-opacity: 1; }
.finding { border-left: 4px solid #d91e18; padding: 2px 12px; margin: 12px 0; }
.finding a { display: block; color: inherit; font: 12px/1.6 ui-monospace, monospace; }
)";

std::string describe_link(const Link& link) {
  return fmt::format("{} and {:.4g} GB/s", describe_seconds(link.latency), link.bandwidth / 1e9);
}

class Page {
 public:
  explicit Page(const Trace::Data& data)
      : data_(data), graph_(data.graph), span_(std::max(data.timeline.total, 1e-7)) {}

  std::string write() {
    const std::string title =
        escape_markup(printable(data_.schedule.name.empty() ? "schedule" : data_.schedule.name));
    out_ = fmt::format(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{0}</title>\n"
        "<style>{1}</style>\n<h1>{0}</h1>\n",
        title, kStyle);
    write_summary();
    write_findings();
    write_legend();
    const int height = top_of(static_cast<int>(graph_.lanes.size()));
    out_ +=
        fmt::format(R"(<div class="chart"><svg class="names" width="150" height="{}">)", height);
    write_lanes(true);
    out_ += fmt::format(
        R"(</svg><div class="scroll"><svg id="timeline" width="100%" height="{}">)"
        R"(<marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="5" markerHeight="5" )"
        R"(orient="auto"><path d="M0 0L6 3L0 6z" fill="#52606d"/></marker>)",
        height);
    write_lanes(false);
    write_axis();
    for (int node = 0; node < graph_.size(); ++node) write_task(node);
    write_arrows();
    out_ += "</svg></div></div>\n</html>\n";
    return std::move(out_);
  }

 private:
  static int top_of(int lane) { return kAxisHeight + lane * kLaneHeight; }
  int middle_of(int node) const { return top_of(graph_.nodes[node].lane) + kLaneHeight / 2; }
  double x_of(double seconds) const { return 0.5 + seconds / span_ * kTimeWidth; }

  void write_summary() {
    const Goal& goal = data_.schedule.goal;
    const Machine& machine = data_.options.machine;
    const size_t hosts = ranks_by_host(goal).size();
    const auto is_deadlock = [](const Finding& f) { return f.kind == FindingKind::deadlock; };
    const std::vector<Finding>& findings = data_.report.findings;
    out_ += fmt::format(
        "<p>{} of {} on {} ranks and {} host{}: <b>{}</b> predicted{}. {}</p>\n"
        "<p class=\"quiet\">Links: {} within a host, {} between hosts. {} tasks.</p>\n",
        name_of(goal.operation), describe_bytes(static_cast<double>(data_.options.bytes)),
        goal.ranks, hosts, hosts == 1 ? "" : "s", describe_seconds(data_.timeline.total),
        std::any_of(findings.begin(), findings.end(), is_deadlock)
            ? " for the tasks that could run if no FIFO filled"
            : "",
        findings.empty() ? "No findings." : "", describe_link(machine.within_host),
        describe_link(machine.between_hosts), graph_.size());
  }

  void write_findings() {
    for (const Finding& finding : data_.report.findings) {
      out_ += fmt::format("<div class=\"finding\"><b>{}</b>: {}", name_of(finding.kind),
                          escape_markup(headline(finding)));
      for (const Note& note : finding.notes) {
        out_ += fmt::format("\n<a href=\"#t{}\">{}</a>", data_.node_of(note.task),
                            escape_markup(describe(note)));
      }
      out_ += "</div>\n";
    }
  }

  void write_legend() {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kKeys{
        {{"send", "send"},
         {"receive", "receive"},
         {"copy", "copy"},
         {"reduce", "reduce"},
         {"matmul", "matmul"},
         {"signal", "signal, wait"},
         {"shade critical", "critical path"},
         {"shade fault", "finding"},
         {"stuck", "blocks for ever"}}};
    out_ += "<div class=\"legend quiet\">";
    for (const auto& [style, name] : kKeys) {
      out_ += fmt::format(R"(<span><svg><rect class="{}" width="16" height="12"/></svg>{}</span>)",
                          style, name);
    }
    out_ += R"(<label>zoom <input type="range" min="0" max="8" step="0.1" value="0" oninput=")"
            R"(document.getElementById('timeline').style.width = 100 * 2 ** this.value + '%'">)"
            "</label></div>\n";
  }

  void write_lanes(bool with_names) {
    for (int i = 0; i < std::ssize(graph_.lanes); ++i) {
      const Graph::Lane& lane = graph_.lanes[i];
      if (lane.rank % 2 == 0) {
        out_ += fmt::format(R"(<rect class="shade" y="{}" width="100%" height="{}"/>)", top_of(i),
                            kLaneHeight);
      }
      if (with_names) {
        out_ += fmt::format("<text x=\"10\" y=\"{}\">rank {}, queue {}</text>\n",
                            top_of(i) + kLaneHeight / 2 + 4, lane.rank, lane.queue);
      }
    }
  }

  // Ticks lie 1, 2 or 5 times a power of ten apart.
  void write_axis() {
    double step = std::pow(10, std::floor(std::log10(span_)));
    step /= span_ < 2 * step ? 5 : span_ < 5 * step ? 2 : 1;
    for (int tick = 0; tick * step < span_ * 0.98; ++tick) {
      out_ += fmt::format(R"(<line class="grid" x1="{0:.4f}%" x2="{0:.4f}%" y1="6" y2="100%"/>)"
                          "<text x=\"{0:.4f}%\" dx=\"4\" y=\"17\">{1}</text>\n",
                          x_of(tick * step), describe_seconds(tick * step));
    }
  }

  // Of the tasks that never run, only a queue's first is drawn.
  void write_task(int node) {
    const bool is_first = graph_.step_of(node) == 0;
    if (!data_.runs(node) && !is_first && !data_.runs(node - 1)) return;
    const Timeline::Span& time = data_.timeline.tasks[node];
    std::string_view style = "stuck";
    std::string when = "never runs";
    double x = x_of(is_first ? 0 : data_.timeline.tasks[node - 1].end) + kThinnestBar;
    double width = kStuckWidth;
    if (data_.runs(node)) {
      style = data_.role(node);
      when = fmt::format("{} to {}", describe_seconds(time.start), describe_seconds(time.end));
      x = x_of(time.start);
      width = std::max(x_of(time.end) - x, kThinnestBar);
    }
    out_ += fmt::format(
        R"(<rect id="t{}" class="{}{}{}" x="{:.4f}%" y="{}" width="{:.4f}%" height="{}" rx="2">)"
        "<title>step {}: {}\n{}</title></rect>\n",
        node, style, data_.is_critical[node] ? " critical" : "",
        data_.is_at_fault[node] ? " fault" : "", x, middle_of(node) - kBarHeight / 2, width,
        kBarHeight, graph_.label_of(node),
        escape_markup(describe(graph_.task(node), graph_.rank_of(node))), when);
  }

  void write_arrows() {
    std::vector<int> held_up_by(graph_.size(), kNone);
    const std::vector<int>& path = data_.timeline.critical_path;
    for (size_t i = 1; i < path.size(); ++i) held_up_by[path[i]] = path[i - 1];
    for (const auto& [from, to] : data_.arrows) {
      out_ += fmt::format(
          "<line class=\"arrow{}\" x1=\"{:.4f}%\" y1=\"{}\" x2=\"{:.4f}%\" y2=\"{}\"/>\n",
          held_up_by[to] == from ? " critical" : "", x_of(data_.timeline.tasks[from].end),
          middle_of(from), x_of(data_.timeline.tasks[to].start), middle_of(to));
    }
  }

  const Trace::Data& data_;
  const Graph& graph_;
  double span_;
  std::string out_;
};

}  // namespace

std::string Trace::html() const {
  if (data_->graph.size() > kMostTasks) {
    fail("trace: a page shows at most {} tasks, not {}; a Chrome trace has no such limit",
         kMostTasks, data_->graph.size());
  }
  return Page(*data_).write();
}

}  // namespace plait
