#include "plait/verify.h"

#include "core/fail.h"
#include "schedule/limits.h"
#include "schedule/text.h"
#include "verify/checks.h"

namespace plait {
namespace {

struct Outcome {
  Report report;
  Types types;
  ResultFacts facts;
};

Outcome run_checks(const Graph& graph, const Goal& goal, const Usage& usage) {
  const Cells cells(graph.schedule, goal);
  const Subject subject{graph, goal, cells};
  Findings findings(graph);
  Outcome outcome;
  check_structure(subject, findings);
  if (findings.empty()) {
    const std::vector<int> order = check_progress(graph, usage, findings, outcome.report.warnings);
    check_leftovers(graph, findings);
    check_input_is_kept(subject, findings);
    if (std::ssize(order) == graph.size()) {
      outcome.types = check_types(subject, order, findings);
      // With a race, the result would be that of only one interleaving.
      if (check_races(subject, order, findings)) {
        outcome.facts = check_results(subject, order, outcome.types, findings);
      }
    }
  }
  outcome.report.findings = findings.take();
  outcome.report.canonical = outcome.report.ok() && outcome.facts.canonical;
  return outcome;
}

// Says which placement each finding concerns, unless it concerns both.
void merge_placements(Report& out_of_place, Report in_place) {
  for (Finding& finding : out_of_place.findings) {
    const size_t shared = std::erase_if(
        in_place.findings, [&](const Finding& other) { return other.message == finding.message; });
    if (shared == 0) finding.message.insert(0, "out of place, ");
  }
  for (Finding& finding : in_place.findings) {
    finding.message.insert(0, "in place, ");
    out_of_place.findings.push_back(std::move(finding));
  }
  out_of_place.canonical = out_of_place.canonical && in_place.canonical;
}

// Nothing says what a custom collective owes its caller, not even an unchanged input. The executor
// gives such a schedule a copy to work in, which it cannot do for an array that peers share.
void excuse_custom(const Goal& goal, Report& report) {
  if (goal.operation != Operation::custom) return;
  report.warnings.emplace_back("a custom collective states no result, so none was checked");
  if (goal.shared_arrays) return;
  const auto is_excused = [](const Finding& finding) {
    return finding.kind == FindingKind::input_overwritten;
  };
  for (const Finding& finding : report.findings) {
    if (is_excused(finding)) report.warnings.push_back(headline(finding));
  }
  std::erase_if(report.findings, is_excused);
}

std::vector<Message> list_messages(const Graph& graph, const Types& types) {
  std::vector<Message> messages;
  messages.reserve(graph.ports.size() / 2);
  for (size_t i = 0; i < graph.ports.size(); ++i) {
    const Graph::Port& port = graph.ports[i];
    if (!port.sends) continue;
    const Graph::Port& other = graph.ports[port.other];
    const auto first = types.messages.begin() + types.first_chunk[i];
    messages.push_back({id_of(graph, port.node), port.operand, id_of(graph, other.node),
                        other.operand, std::vector(first, first + graph.slice_of(port).count)});
  }
  return messages;
}

}  // namespace

Report verify(const Schedule& schedule) {
  Goal goal = schedule.goal;
  try {
    check_size(schedule);
    if (schedule.usage.either_placement) {
      goal.in_place = true;
      check_size(goal);
      goal.in_place = false;
    }
  } catch (const Error& error) {
    return {.findings = {{.message = error.what()}}};
  }
  const Graph graph(schedule);
  Report report = run_checks(graph, goal, schedule.usage).report;
  if (schedule.usage.either_placement) {
    goal.in_place = true;
    merge_placements(report, run_checks(graph, goal, schedule.usage).report);
  }
  excuse_custom(goal, report);
  return report;
}

struct ProvedSchedule::Facts {
  Schedule schedule;
  std::vector<Message> messages;
  ResultFacts results;
};

const Schedule& ProvedSchedule::schedule() const { return facts_->schedule; }

const std::vector<Message>& ProvedSchedule::messages() const { return facts_->messages; }

bool ProvedSchedule::is_canonical() const { return facts_->results.canonical; }

bool ProvedSchedule::has_epilogue() const { return facts_->results.has_epilogue; }

ProvedSchedule prove(Schedule schedule) {
  check_size(schedule);
  const Graph graph(schedule);
  Outcome outcome = run_checks(graph, schedule.goal, {});
  excuse_custom(schedule.goal, outcome.report);
  if (!outcome.report.ok()) {
    fail("{}: the schedule '{}' is not sound {} place:\n{}", name_of(schedule.goal.operation),
         printable(schedule.name), schedule.goal.in_place ? "in" : "out of",
         describe(outcome.report));
  }
  std::vector<Message> messages = list_messages(graph, outcome.types);
  return ProvedSchedule(std::make_shared<ProvedSchedule::Facts>(
      ProvedSchedule::Facts{std::move(schedule), std::move(messages), outcome.facts}));
}

}  // namespace plait
