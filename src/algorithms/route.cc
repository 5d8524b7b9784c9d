#include "algorithms/route.h"

#include <algorithm>

#include "schedule/goal.h"

namespace plait {
namespace {

// Appends to `inward` a flow that brings the whole value to `rank`, and returns what is left to do.
Flow stop_at(Schedule& schedule, const Flow& flow, int rank, std::vector<Flow>& inward) {
  const bool is_there = flow.terms.size() == 1 && flow.terms.front().rank == rank;
  const auto is_own = [rank](const Slice& result) { return result.rank == rank; };
  if (is_there) return flow;
  if (std::all_of(flow.results.begin(), flow.results.end(), is_own)) {
    inward.push_back(flow);
    return {};
  }
  // A layer's bias and residual are each rank's own, so its sum travels unfinished.
  if (flow.epilogue && is_fused(schedule.goal.operation)) {
    const Slice sum = schedule.add_scratch(rank, flow.terms.front(), Format::partial);
    inward.push_back({flow.terms, {sum}, flow.sums, false});
    return {{sum}, flow.results, true, true};
  }
  const Slice value = schedule.add_scratch(rank, flow.terms.front(), result_format(schedule, flow));
  inward.push_back({flow.terms, {value}, flow.sums, flow.epilogue});
  Flow onward{{value}};
  for (const Slice& result : flow.results) {
    const bool is_at_source = !flow.sums && result.rank == flow.terms.front().rank;
    (is_own(result) || is_at_source ? inward.back() : onward).results.push_back(result);
  }
  return onward;
}

// Different flows take different ranks, so that the work is spread.
int rank_in_turn(const std::vector<Slice>& slices, size_t turn) {
  return slices[turn % slices.size()].rank;
}

// Replaces each host's terms by their sum. The owner could read its own host's terms itself, but a
// layer's partial sums may be narrowed, and its roundings must not depend on who owns a row.
void sum_within_hosts(Schedule& schedule, Flow& flow, int owner, size_t turn,
                      std::vector<Flow>& stage) {
  const auto hosts = by_host(schedule.goal, flow.terms, flow.terms);
  flow.terms.clear();
  for (const auto& [host, terms] : hosts) {
    const bool is_owners = host == host_of(schedule.goal, owner);
    if (terms.size() == 1 || (is_owners && !is_fused(schedule.goal.operation))) {
      flow.terms.insert(flow.terms.end(), terms.begin(), terms.end());
      continue;
    }
    const int rank = is_owners ? owner : rank_in_turn(terms, turn);
    const Slice sum = schedule.add_scratch(rank, terms.front(), Format::partial);
    stage.push_back({terms, {sum}, true, false});
    flow.terms.push_back(sum);
  }
}

}  // namespace

Stages straight(Schedule& /*schedule*/, const std::vector<Flow>& flows) { return {flows}; }

Stages through_owners(Schedule& schedule, const std::vector<Flow>& flows) {
  Stages stages(2);
  for (size_t i = 0; i < flows.size(); ++i) {
    const int owner = static_cast<int>(i % schedule.goal.ranks);
    stages[1].push_back(stop_at(schedule, flows[i], owner, stages[0]));
  }
  return stages;
}

int owner_across_hosts(const Flow& flow, size_t index) { return rank_in_turn(flow.results, index); }

Stages through_hosts(Schedule& schedule, const std::vector<Flow>& flows) {
  Stages stages(4);
  for (size_t i = 0; i < flows.size(); ++i) {
    Flow flow = flows[i];
    if (flow.sums) {
      const int owner = owner_across_hosts(flow, i);
      sum_within_hosts(schedule, flow, owner, i, stages[0]);
      flow = stop_at(schedule, flow, owner, stages[1]);
    }
    for (const auto& [host, results] : by_host(schedule.goal, flow.results, flow.results)) {
      Flow last{flow.terms, results, flow.sums, flow.epilogue};
      if (host != host_of(schedule.goal, flow.terms.front().rank) && results.size() > 1) {
        // The relay passes the value on as it came.
        const Slice& term = flow.terms.front();
        const Slice relayed = schedule.add_scratch(rank_in_turn(results, i), term);
        stages[2].push_back({{term}, {relayed}});
        last.terms = {relayed};
      }
      stages[3].push_back(last);
    }
  }
  return stages;
}

}  // namespace plait
