#include "runtime/planner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "algorithms/algorithms.h"
#include "core/fail.h"
#include "schedule/cost.h"
#include "schedule/goal.h"

namespace plait {
namespace {

// Round figures for Hopper GPUs on NVLink, with 400 Gbit/s between hosts. None has been measured.
constexpr Machine kGpus{.within_host = {3e-6, 300e9},
                        .between_hosts = {25e-6, 40e9},
                        .memory_bandwidth = 2.5e12,
                        .flops = 600e12};

bool is_right_in_place(Schedule schedule) {
  if (is_fused(schedule.goal.operation)) return false;
  schedule.goal.in_place = true;
  schedule.goal.uniform = schedule.goal.operation == Operation::all_to_all;
  return verify(schedule).ok();
}

uint64_t digest_of_tasks(const Schedule& schedule) {
  const Goal& goal = schedule.goal;
  uint64_t result = digest_of(std::array{goal.chunks_per_block, int{goal.in_place},
                                         int{goal.uniform}, int{goal.shared_arrays}});
  const auto add = [&](auto... values) {
    ((result = digest(result, static_cast<uint64_t>(values))), ...);
  };
  for (const Schedule::Rank& rank : schedule.ranks) {
    add(rank.scratch.size(), rank.queues.size());
    for (const ChunkType& chunk : rank.scratch) add(chunk.format, chunk.extent);
    for (const Queue& queue : rank.queues) {
      add(queue.tasks.size());
      for (const Task& task : queue.tasks) {
        add(task.kind, task.epilogue, task.peer, task.tag, task.sources.size());
        for (const auto* slices : {&task.sources, &task.destinations}) {
          for (const Slice& slice : *slices) {
            add(slice.rank, slice.buffer, slice.index, slice.count);
          }
        }
      }
    }
  }
  return result;
}

// What the timeline leaves out of a round: every matmul reads all the weights, every message
// between hosts costs its ranks a system call or more, and the ranks wait for each other's headers.
double overhead_of(const Schedule& schedule, const Machine& machine, double input_bytes,
                   double weight_bytes) {
  constexpr double kMessageSeconds = 2e-6;
  // The input is not in the cache as scratch is, and the system's copy does not prefetch it.
  const double fetch_seconds = 3 * input_bytes / machine.memory_bandwidth;
  double seconds = 0;
  for (const Schedule::Rank& rank : schedule.ranks) {
    for (const Queue& queue : rank.queues) {
      for (const Task& task : queue.tasks) {
        if (task.kind == TaskKind::matmul) seconds += weight_bytes / machine.memory_bandwidth;
        for (const Slice& slice : task.destinations) {
          if (slice.buffer != Buffer::message) continue;
          const bool is_input = task.sources.front().buffer == Buffer::input;
          seconds += kMessageSeconds + (is_input ? fetch_seconds : 0);
        }
      }
    }
  }
  return seconds / schedule.goal.ranks + machine.within_host.latency;
}

// Moves what it finds to the front, where the next search begins.
template <typename T, typename Predicate>
T* find_recent(std::list<T>& list, const Predicate& matches) {
  const auto found = std::find_if(list.begin(), list.end(), matches);
  if (found == list.end()) return nullptr;
  if (found != list.begin()) list.splice(list.begin(), list, found);
  return &*found;
}

}  // namespace

Planner::Planner(const Members& members, Rounds& rounds, Monitor& monitor)
    : members_(members), rounds_(rounds), monitor_(monitor) {
  // A signal then waits for its reader to be given a core. Other hosts must come to the same choice
  // and cannot know of that.
  if (members.remote.empty() && members.segment->board().is_crowded) {
    machine_.within_host.latency = 5e-6;
  }
}

int64_t Planner::round_bytes() const {
  // A small round keeps both halves in L2. A costly wait is worth larger ones.
  if (!members_.remote.empty()) return 2 * kMiB;
  return members_.segment->board().is_crowded ? kMiB : 128 * kKiB;
}

Goal Planner::goal_for(const Need& need, bool shared) const {
  return {.operation = need.operation,
          .ranks = members_.size(),
          .root = need.root,
          .hosts = members_.remote.empty() ? std::vector<int>() : members_.hosts,
          .shared_arrays = shared,
          .team = need.team,
          .gather_inner = need.gather_inner};
}

Routine Planner::make_routine(ProvedSchedule proof) {
  Executor executor(proof, members_.rank, rounds_, monitor_, members_.transport.get());
  return {std::move(proof), std::move(executor)};
}

Routine& Planner::built_in(const Goal& goal, std::string_view algorithm) {
  for (Routine& routine : routines_) {
    Goal cut = goal;
    cut.chunks_per_block = routine.proof.schedule().goal.chunks_per_block;
    if (routine.proof.schedule().name == algorithm && routine.proof.schedule().goal == cut) {
      return routine;
    }
  }
  Routine& routine = routines_.emplace_back(make_routine(prove(make_schedule(goal, algorithm))));
  routine.is_right_in_place = is_right_in_place(routine.proof.schedule());
  ++proofs_;
  return routine;
}

Routine& Planner::routine_for(const Need& need, std::string_view algorithm) {
  if (need.sharing != Sharing::none) {
    Routine& shared = built_in(goal_for(need, true), algorithm);
    if ((need.sharing == Sharing::all || !shared.executor.program().touches_peer_outputs) &&
        (shared.is_right_in_place || !need.any_in_place)) {
      return shared;
    }
  }
  return built_in(goal_for(need, false), algorithm);
}

Planner::Menu& Planner::menu_for(const Need& need) {
  if (Menu* menu = find_recent(menus_, [&](const Menu& each) { return each.need == need; })) {
    return *menu;
  }
  Menu menu{need};
  for (const auto name :
       planner_candidates(goal_for(need, need.sharing == Sharing::all), need.narrows)) {
    Routine& routine = routine_for(need, name);
    // Otherwise a result's bits would depend on its size.
    if (!is_reduction(need.operation) || routine.proof.is_canonical()) {
      menu.candidates.push_back(&routine);
    }
  }
  return menus_.emplace_front(std::move(menu));
}

Planner::Verdict Planner::compare(const Menu& menu, const SizeClass& size,
                                  int64_t round_bytes) const {
  // From the class alone, so that the choice does not depend on which call came first.
  const auto typical = [](uint8_t bits) { return (int64_t{1} << bits) / 2; };
  Extents extents{.block_rows = {std::max<int64_t>(typical(size[0]), 1)},
                  .round_bytes = round_bytes};
  for (int format = 0; format < kFormatCount; ++format) {
    extents.row_bytes[format] = typical(size[1 + format]);
  }

  // Ranks may differ in one side of their weights, so those are taken to be square and of 16 bits.
  const double weights = std::pow(std::max(extents.row_bytes[0] / 4, extents.row_bytes[1] / 4), 2);

  // Tiles cost a few percent on a fast link, and going without them half the time on a slow one. So
  // a layer is planned for 1 Gbit/s.
  Machine machine = menu.need.on_gpu ? kGpus : machine_;
  if (is_fused(menu.need.operation) && !menu.need.on_gpu) machine.between_hosts.bandwidth = 125e6;

  Verdict choice{menu.candidates.front()};
  double best = INFINITY;
  for (Routine* routine : menu.candidates) {
    const Schedule& schedule = routine->proof.schedule();
    const Program& program = routine->executor.program();
    // The call's rows may be up to twice as long as the typical ones.
    if (2 * window_bytes_per_row(program, extents) >= kHalfBytes) continue;
    const double rows = static_cast<double>(extents.block_rows[0]) / schedule.goal.chunks_per_block;
    const double rounds = std::ceil(rows / static_cast<double>(rows_per_round(program, extents)));
    ChunkCost chunk;
    for (int format = 0; format < kFormatCount; ++format) {
      chunk.bytes[format] = rows / rounds * static_cast<double>(extents.row_bytes[format]);
    }
    chunk.flops = rows / rounds * 2 * weights;
    const double seconds = rounds * (predict(schedule, machine, chunk).total +
                                     overhead_of(schedule, machine, chunk.bytes[0], 2 * weights));
    choice.reason +=
        fmt::format("{}{} {:.3g} us", choice.reason.empty() ? "the model predicts " : ", ",
                    schedule.name, seconds * 1e6);
    if (seconds < best) {
      best = seconds;
      choice.routine = routine;
    }
  }
  return choice;
}

Routine& Planner::choose(const Need& need, const Extents& extents, std::string_view algorithm) {
  if (!algorithm.empty()) {
    const auto is_it = [&](const auto& entry) {
      return entry.first.first == need && entry.first.second == algorithm;
    };
    auto found = std::find_if(named_.begin(), named_.end(), is_it);
    if (found == named_.end()) {
      Routine& routine = routine_for(need, algorithm);
      found = named_.insert(found, {{need, std::string(algorithm)}, &routine});
    }
    return choose_again({found->second});
  }
  const auto bits = [](int64_t value) {
    return static_cast<uint8_t>(std::bit_width(static_cast<uint64_t>(value)));
  };
  const SizeClass size{
      bits(*std::max_element(extents.block_rows.begin(), extents.block_rows.end())),
      bits(extents.row_bytes[0]), bits(extents.row_bytes[1]), bits(extents.row_bytes[2])};
  Menu& menu = menu_for(need);
  Verdict& verdict = menu.verdicts[size];
  if (verdict.routine == nullptr) verdict = compare(menu, size, extents.round_bytes);
  return choose_again({verdict.routine, &verdict.reason});
}

std::pair<Routine&, uint64_t> Planner::adopt(const ProvedSchedule& proof) {
  constexpr size_t kKept = 16;
  const Schedule& schedule = proof.schedule();
  Adopted* adopted = find_recent(
      adopted_, [&](const Adopted& each) { return &each.given.schedule() == &schedule; });
  if (adopted == nullptr) {
    ProvedSchedule here = proof;
    if (ranks_by_host(schedule.goal) != ranks_by_host(goal_for({}, false))) {
      Schedule moved = schedule;
      moved.goal.hosts = members_.hosts;
      here = prove(std::move(moved));
      ++proofs_;
    }
    adopted =
        &adopted_.emplace_front(Adopted{proof, make_routine(here), digest_of_tasks(schedule)});
    if (adopted_.size() > kKept) adopted_.pop_back();
  }
  return {choose_again({&adopted->routine}), adopted->digest};
}

std::string Planner::explain() const {
  if (last_.routine == nullptr) return "no schedule has been chosen yet";
  const Schedule& schedule = last_.routine->proof.schedule();
  return fmt::format("{}: {}{}: {}", name_of(schedule.goal.operation), schedule.name,
                     schedule.goal.shared_arrays ? " on shared arrays" : "",
                     last_.reason != nullptr ? *last_.reason : "as asked");
}

}  // namespace plait
