#include "tools/trace.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "formats/json.h"
#include "schedule/goal.h"
#include "schedule/limits.h"
#include "schedule/text.h"

namespace plait {
namespace {

void check_options(const TraceOptions& options) {
  const auto check = [](std::string_view what, double value, bool may_be_zero) {
    if (!std::isfinite(value) || value < 0 || (value == 0 && !may_be_zero)) {
      fail("trace: {} must be {}, not {}", what, may_be_zero ? "0 or more" : "positive", value);
    }
  };
  for (const Link& link : {options.machine.within_host, options.machine.between_hosts}) {
    check("a latency", link.latency, true);
    check("a bandwidth", link.bandwidth, false);
  }
  check("the memory's bandwidth", options.machine.memory_bandwidth, false);
  check("the rate of flops", options.machine.flops, false);
  check("bytes", static_cast<double>(options.bytes), true);
  check("a rank's flops", options.matmul_flops, true);
}

ChunkCost cost_of_chunk(const Graph& graph, const TraceOptions& options) {
  const Goal& goal = graph.schedule.goal;
  const double bytes =
      static_cast<double>(options.bytes) / std::max(most_blocks(goal), 1) / goal.chunks_per_block;
  double multiplied = 0;
  for (const Graph::Node& node : graph.nodes) {
    if (node.task->kind != TaskKind::matmul) continue;
    for (const Slice& slice : node.task->sources) multiplied += std::max(slice.count, 0);
  }
  return {{bytes, bytes, bytes}, options.matmul_flops * goal.ranks / std::max(multiplied, 1.0)};
}

}  // namespace

Trace::Data::Data(Schedule placed, const TraceOptions& options)
    : schedule(std::move(placed)),
      options(options),
      graph(schedule),
      report(verify(schedule)),
      timeline(predict(schedule, options.machine, cost_of_chunk(graph, options))),
      is_critical(graph.size()),
      is_at_fault(graph.size()) {
  for (const int node : timeline.critical_path) is_critical[node] = true;
  for (const Finding& finding : report.findings) {
    for (const Note& note : finding.notes) is_at_fault[node_of(note.task)] = true;
  }
  for (int node = 0; node < graph.size(); ++node) {
    if (!runs(node)) continue;
    graph.for_each_predecessor(node, [&](int earlier) {
      if (graph.nodes[earlier].lane != graph.nodes[node].lane) arrows.push_back({earlier, node});
    });
  }
}

std::string_view Trace::Data::role(int node) const {
  const auto ports = graph.ports_of(node);
  if (graph.task(node).kind != TaskKind::copy || ports.empty()) {
    return name_of(graph.task(node).kind);
  }
  return ports.front().sends ? "send" : "receive";
}

Trace::Trace(Schedule schedule, const TraceOptions& options) {
  check_size(schedule);
  check_options(options);
  if (options.hosts != 0) spread_over_hosts(schedule.goal, options.hosts);
  data_ = std::make_shared<const Data>(std::move(schedule), options);
  if (!std::isfinite(seconds() * 1e9)) fail("trace: on this machine the time is beyond counting");
}

double Trace::seconds() const { return data_->timeline.total; }

const Report& Trace::report() const { return data_->report; }

std::string Trace::chrome_json() const {
  const Graph& graph = data_->graph;
  std::string out = R"({"displayTimeUnit": "ns", "traceEvents": [)";
  std::string_view separator = "\n";
  const auto add = [&](const Graph::Lane& lane, std::string_view fields) {
    out +=
        fmt::format(R"({}{{"pid": {}, "tid": {}, {}}})", separator, lane.rank, lane.queue, fields);
    separator = ",\n";
  };
  for (const Graph::Lane& lane : graph.lanes) {
    constexpr std::string_view kName =
        R"("ph": "M", "name": "{}_name", "args": {{"name": "{} {}"}})";
    if (lane.queue == 0) add(lane, fmt::format(kName, "process", "rank", lane.rank));
    add(lane, fmt::format(kName, "thread", "queue", lane.queue));
  }
  const auto start_of = [&](int node) { return data_->timeline.tasks[node].start * 1e6; };
  for (int node = 0; node < graph.size(); ++node) {
    if (!data_->runs(node)) continue;
    add(graph.lane_of(node),
        fmt::format(R"("ph": "X", "ts": {}, "dur": {}, "cat": "{}", "name": {}, )"
                    R"("args": {{"step": {}, "line": {}, "critical": {}, "finding": {}}})",
                    start_of(node), data_->timeline.tasks[node].end * 1e6 - start_of(node),
                    data_->role(node), json::quote(describe(graph.task(node), graph.rank_of(node))),
                    graph.label_of(node), graph.task(node).line, bool{data_->is_critical[node]},
                    bool{data_->is_at_fault[node]}));
  }
  for (size_t id = 0; id < data_->arrows.size(); ++id) {
    constexpr std::string_view kFlow =
        R"("ph": "{}", "bp": "e", "cat": "order", "name": "order", "id": {}, "ts": {})";
    const auto [from, to] = data_->arrows[id];
    add(graph.lane_of(from), fmt::format(kFlow, 's', id, start_of(from)));
    add(graph.lane_of(to), fmt::format(kFlow, 'f', id, start_of(to)));
  }
  out += fmt::format("\n], \"otherData\": {{\"schedule\": {}}}}}\n",
                     json::quote(data_->schedule.name));
  return out;
}

}  // namespace plait
