#pragma once

#include <algorithm>
#include <random>
#include <set>

#include "plait/verify.h"
#include "verify/interpreter.h"

namespace plait::oracle {

using enum FindingKind;
using enum Operation;

inline constexpr size_t kBottomless = 1 << 20;
inline constexpr int kRandomRuns = 4;

// The definitions of the operations, on numbers.
inline uint64_t expected(const Schedule& schedule, int rank, int chunk) {
  const Goal& goal = schedule.goal;
  const int block = chunk / goal.chunks_per_block;
  const auto x = [&](int owner, int in_block) {
    const int index = in_block * goal.chunks_per_block + chunk % goal.chunks_per_block;
    return first_value(owner, position_of(schedule, {owner, Buffer::input, index}));
  };
  const Operation op = goal.operation;
  if (op == all_gather || op == gather) return x(block, 0);
  if (op == broadcast) return x(goal.root, 0);
  if (op == scatter) return x(goal.root, rank);
  if (op == all_to_all) return x(block, rank);
  if (op == all_gather_linear) return times_weights(x(block, 0), rank);
  if (op == dispatch_linear) return times_weights(x(block, rank / goal.team), rank);
  uint64_t sum = 0;
  for (int q = 0; q < goal.ranks; ++q) {
    if (op == all_reduce || op == reduce) sum += x(q, 0);
    if (op == reduce_scatter) sum += x(q, rank);
    if (op == linear_all_reduce) sum += times_weights(x(q, 0), q);
    if (op == linear_reduce_scatter) sum += times_weights(x(q, rank), q);
    if (op == linear_combine && q / goal.team == block) sum += times_weights(x(q, rank), q);
    const GridPlace mine = place_of(goal, rank);
    const GridPlace theirs = place_of(goal, q);
    if (op == all_gather_linear_reduce_scatter && theirs.gather == mine.gather) {
      sum += times_weights(x(rank_at(goal, {block, theirs.reduce}), mine.reduce), q);
    }
  }
  return sum;
}

// Finds a small schedule's faults by running it on numbers, many times over. It shares the
// geometry of goal.h with the verifier, and none of its code.
//
// For each task there is a run that holds that task back for as long as anything else can move.
// Two tasks can overlap exactly if each gets past the other so, which makes the search for races
// complete. Random interleavings at the stated FIFO depth look for deadlock.
class Oracle {
 public:
  Oracle(const Schedule& schedule, std::mt19937& random)
      : schedule_(schedule), goal_(schedule.goal), random_(random) {
    for (int rank = 0; rank < goal_.ranks; ++rank) {
      for (const Queue& queue : schedule.ranks[rank].queues) {
        for (const Task& task : queue.tasks) tasks_.push_back({&task, &queue, rank});
      }
    }
  }

  std::set<FindingKind> run() {
    for (const Placed& placed : tasks_) {
      if (!can_execute(placed)) return {malformed};
    }
    for (int i = 0; i < kRandomRuns; ++i) {
      Interpreter machine(schedule_, schedule_.fifo_depth);
      advance(machine, nullptr);
      judge(machine);
    }
    std::vector<std::set<const Task*>> overtakers;
    for (const Placed& held : tasks_) {
      Interpreter machine(schedule_, kBottomless);
      overtakers.push_back(advance(machine, held.task));
      if (has_returned_early(machine, held)) faults_.insert(race);
      advance(machine, nullptr);
      judge(machine);
    }
    for (size_t a = 0; a < tasks_.size(); ++a) {
      for (size_t b = 0; b < tasks_.size(); ++b) {
        if (overtakers[a].contains(tasks_[b].task) && overtakers[b].contains(tasks_[a].task) &&
            disturbs(*tasks_[a].task, *tasks_[b].task)) {
          faults_.insert(race);
        }
      }
    }
    return faults_;
  }

 private:
  struct Placed {
    const Task* task;
    const Queue* queue;
    int rank;
  };

  static std::vector<Slice> operands_of(const Task& task) {
    std::vector<Slice> operands = task.sources;
    operands.insert(operands.end(), task.destinations.begin(), task.destinations.end());
    return operands;
  }

  bool overlap(const Slice& a, const Slice& b) const {
    if (a.buffer == Buffer::message || b.buffer == Buffer::message || a.rank != b.rank) {
      return false;
    }
    const int first = position_of(schedule_, a);
    const int second = position_of(schedule_, b);
    return first < second + b.count && second < first + a.count;
  }

  bool same_memory(const Slice& a, const Slice& b) const {
    return overlap(a, b) && position_of(schedule_, a) == position_of(schedule_, b);
  }

  bool can_reach(int rank, const Slice& slice) const {
    if (slice.buffer == Buffer::message) return slice.rank != rank && slice.index >= 0;
    const bool is_shared = slice.buffer == Buffer::scratch || goal_.shared_arrays;
    return slice.index >= 0 &&
           slice.index + slice.count <= chunk_count(schedule_, slice.rank, slice.buffer) &&
           (slice.rank == rank ||
            (is_shared && host_of(goal_, rank) == host_of(goal_, slice.rank)));
  }

  // Whether this is the only queue on its FIFO ends, and the only task to raise its signal.
  bool is_sole_owner(const Placed& placed) {
    const Task& task = *placed.task;
    if (task.kind == TaskKind::signal) return signals_.emplace(placed.rank, task.tag).second;
    for (const auto* operands : {&task.sources, &task.destinations}) {
      for (const Slice& slice : *operands) {
        if (slice.buffer != Buffer::message) continue;
        const std::tuple end(placed.rank, slice.rank, slice.index, operands == &task.sources);
        if (owners_.try_emplace(end, placed.queue).first->second != placed.queue) return false;
      }
    }
    return true;
  }

  bool can_execute(const Placed& placed) {
    const Task& task = *placed.task;
    if (!is_sole_owner(placed)) return false;
    if (task.kind == TaskKind::signal) return true;
    if (task.kind == TaskKind::wait) {
      return host_of(goal_, task.peer) == host_of(goal_, placed.rank);
    }
    if (task.sources.empty() || task.destinations.empty()) return false;
    if (task.kind == TaskKind::copy && task.sources.size() > 1) return false;
    const bool stacked = task.kind == TaskKind::matmul;
    const std::vector<Slice> operands = operands_of(task);
    int surplus = 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Slice& slice = operands[i];
      const bool is_written = i >= task.sources.size();
      surplus += is_written ? -slice.count : slice.count;
      if (!can_reach(placed.rank, slice) || (!stacked && slice.count != operands[0].count)) {
        return false;
      }
      if (!is_written) continue;
      if (slice.buffer == Buffer::input && !goal_.in_place) faults_.insert(input_overwritten);
      for (size_t j = 0; j < i; ++j) {
        if (overlap(slice, operands[j]) && (stacked || !same_memory(slice, operands[j]))) {
          return false;
        }
      }
    }
    return !stacked || surplus == 0;
  }

  // Runs random tasks, but never `held`, until none can run. Returns those that ran.
  std::set<const Task*> advance(Interpreter& machine, const Task* held) {
    std::set<const Task*> ran;
    const size_t queues = machine.queues().size();
    for (size_t tried = 0, queue = 0; tried < queues;) {
      const Task* task = machine.runnable(queue);
      if (task == nullptr || task == held) {
        ++tried;
        queue = (queue + 1) % queues;
        continue;
      }
      machine.step(queue);
      if (held != nullptr) ran.insert(task);
      tried = 0;
      queue = random_() % queues;
    }
    return ran;
  }

  bool has_returned_early(const Interpreter& machine, const Placed& held) const {
    const std::vector<Slice> operands = operands_of(*held.task);
    return std::any_of(operands.begin(), operands.end(), [&](const Slice& slice) {
      return slice.buffer <= Buffer::output && machine.has_ended(slice.rank);
    });
  }

  bool disturbs(const Task& writer, const Task& other) const {
    for (const Slice& written : writer.destinations) {
      if (writer.kind == TaskKind::copy && same_memory(written, writer.sources[0])) continue;
      for (const auto* operands : {&other.sources, &other.destinations}) {
        for (const Slice& slice : *operands) {
          if (overlap(written, slice)) return true;
        }
      }
    }
    return false;
  }

  void judge(const Interpreter& machine) {
    if (machine.has_mismatch()) faults_.insert(malformed);
    for (int rank = 0; rank < goal_.ranks; ++rank) {
      if (machine.has_ended(rank)) continue;
      faults_.insert(deadlock);
      return;
    }
    if (machine.has_leftovers()) faults_.insert(malformed);
    bool all_plain = !is_fused(goal_.operation);
    bool all_finished = is_fused(goal_.operation) || is_reduction(goal_.operation);
    for (int rank = 0; rank < goal_.ranks; ++rank) {
      const bool is_bystander = is_rooted(goal_.operation) && rank != goal_.root;
      if (is_bystander && goal_.in_place && !goal_.uniform) judge_input(machine, rank);
      if (is_bystander && (goal_.operation == reduce || goal_.operation == gather)) continue;
      const Slice output = schedule_.output(rank);
      for (int chunk = 0; chunk < output.count; ++chunk) {
        const uint64_t wanted = expected(schedule_, rank, chunk);
        all_plain &= machine.value_at(output.at(chunk)) == wanted;
        all_finished &= machine.value_at(output.at(chunk)) == with_epilogue(wanted);
      }
    }
    if (!all_plain && !all_finished) faults_.insert(wrong_result);
  }

  void judge_input(const Interpreter& machine, int rank) {
    const bool receives = goal_.operation == broadcast || goal_.operation == scatter;
    for (int i = 0; i < schedule_.input(rank).count; ++i) {
      const Slice chunk = schedule_.input(rank).at(i);
      if (receives && overlap(chunk, schedule_.output(rank))) continue;
      if (machine.value_at(chunk) != first_value(rank, position_of(schedule_, chunk))) {
        faults_.insert(input_overwritten);
      }
    }
  }

  const Schedule& schedule_;
  const Goal& goal_;
  std::mt19937& random_;
  std::vector<Placed> tasks_;
  std::set<std::pair<int, int>> signals_;
  std::map<std::tuple<int, int, int, bool>, const Queue*> owners_;
  std::set<FindingKind> faults_;
};

}  // namespace plait::oracle
