#include "algorithms/algorithms.h"

#include <array>

#include "core/fail.h"
#include "core/names.h"
#include "core/operation_sets.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using enum Operation;

// Most have a task for each pair of ranks, and with more they would pass kMaxTasks or run out of
// memory on the way there.
constexpr int kMaxBuiltInRanks = 1 << 12;

enum class Planned { always, across_hosts, never };

struct Algorithm {
  std::string_view name;
  Schedule (*make)(Goal);
  EnumSet operations;
  Planned planned;
};

// Where the model cannot tell two apart, the planner takes the earlier.
constexpr std::array<Algorithm, 11> kAlgorithms{{
    {"one_shot", one_shot, ~set_of(custom), Planned::always},
    {"two_shot", two_shot, set_of(all_reduce, reduce, broadcast, linear_all_reduce),
     Planned::always},
    {"direct", direct, set_of(all_reduce, reduce, broadcast, all_gather), Planned::always},
    {"hierarchical", hierarchical,
     set_of(all_reduce, reduce, reduce_scatter, all_gather, broadcast) | kLayers,
     Planned::across_hosts},
    {"pairwise", pairwise, set_of(reduce_scatter, all_gather, all_to_all), Planned::across_hosts},
    {"pipelined", pipelined, kLayers, Planned::across_hosts},
    {"overlapped", overlapped, kLayers, Planned::never},
    {"ring", ring, set_of(all_reduce, reduce_scatter, all_gather), Planned::never},
    {"halving_doubling", halving_doubling, set_of(all_reduce, reduce_scatter, all_gather),
     Planned::never},
    {"bruck", bruck, set_of(all_gather, all_to_all), Planned::never},
    {"binomial_tree", binomial_tree, set_of(all_reduce, reduce, broadcast, scatter, gather),
     Planned::never},
}};

bool suits(const Algorithm& algorithm, const Goal& goal) {
  if (algorithm.make == direct && (!goal.shared_arrays || ranks_by_host(goal).size() > 1)) {
    return false;
  }
  if (algorithm.make == overlapped && ranks_by_host(goal).size() > 1) return false;
  return has(algorithm.operations, goal.operation);
}

}  // namespace

std::vector<std::string_view> algorithms_for(const Goal& goal) {
  check_goal(goal);
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm : kAlgorithms) {
    if (suits(algorithm, goal)) names.push_back(algorithm.name);
  }
  return names;
}

std::vector<std::string_view> planner_candidates(const Goal& goal, bool narrows) {
  if (goal.ranks == 1) return {kAlgorithms.front().name};
  const Planned last = ranks_by_host(goal).size() > 1 ? Planned::across_hosts : Planned::always;
  if (narrows && last == Planned::across_hosts) return {"hierarchical", "pipelined"};
  if (narrows) {
    return {goal.operation == linear_all_reduce && goal.ranks > 2 ? "two_shot" : "one_shot"};
  }
  std::vector<std::string_view> names;
  for (const Algorithm& algorithm : kAlgorithms) {
    if (algorithm.planned <= last && suits(algorithm, goal)) names.push_back(algorithm.name);
  }
  return names;
}

Schedule make_schedule(Goal goal, std::string_view name) {
  goal.chunks_per_block = 1;
  check_goal(goal);
  if (goal.operation == custom) {
    fail("custom: it states no result, so it has no built-in algorithm");
  }
  if (goal.ranks > kMaxBuiltInRanks) {
    fail("{}: the built-in algorithms take up to {} ranks, not {}", name_of(goal.operation),
         kMaxBuiltInRanks, goal.ranks);
  }
  for (const Algorithm& algorithm : kAlgorithms) {
    if (algorithm.name != name || !suits(algorithm, goal)) continue;
    Schedule schedule = algorithm.make(std::move(goal));
    schedule.name = name;
    return schedule;
  }
  fail("{}: no algorithm '{}' suits this call; use one of {}", name_of(goal.operation), name,
       join_names(algorithms_for(goal)));
}

}  // namespace plait
