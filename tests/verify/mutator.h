#pragma once

#include <random>
#include <vector>

#include "plait/algorithms.h"
#include "schedule/goal.h"

namespace plait {

// Makes small built-in schedules, and breaks them at random.
class Mutator {
 public:
  explicit Mutator(std::mt19937& random) : random_(random) {}

  // Any algorithm for any operation, on 2 to 4 ranks.
  Schedule built_in() {
    for (;;) {
      const int first = static_cast<int>(Operation::all_reduce);
      Goal goal{.operation = static_cast<Operation>(first + below(kOperationCount - first)),
                .ranks = 2 + below(3)};
      goal.root = below(goal.ranks);
      goal.shared_arrays = below(3) == 0;
      if (below(2) == 0) {
        for (int rank = 0; rank < goal.ranks; ++rank) goal.hosts.push_back(below(2));
      }
      if (has_teams(goal.operation)) {
        goal.team = goal.ranks % 2 == 0 ? 1 + below(2) : 1;
        goal.gather_inner = below(2) == 0;
      }
      const std::vector<std::string_view> names = algorithms_for(goal);
      if (names.empty()) continue;
      Schedule schedule = make_schedule(goal, names[below(names.size())]);
      // The oracle's time grows with the square of the tasks.
      if (schedule.ranks.front().queues.front().tasks.size() > 30) continue;
      // In a uniform goal, fewer mutants stop at the check of types.
      if (!is_fused(goal.operation)) {
        schedule.goal.uniform = below(2) == 0;
        const bool may_alias = schedule.goal.uniform || goal.operation != Operation::all_to_all;
        schedule.goal.in_place = may_alias && below(3) == 0;
      }
      return schedule;
    }
  }

  // May leave the schedule as it was.
  void mutate(Schedule& schedule) {
    const int rank = below(schedule.goal.ranks);
    const int queues = static_cast<int>(schedule.ranks[rank].queues.size());
    if (queues == 0) return;
    // An extra queue for tasks to move to.
    if (below(8) == 0) schedule.queue(rank, queues);
    std::vector<Task>& tasks = schedule.queue(rank, below(queues)).tasks;
    if (tasks.empty()) return;
    const auto at = tasks.begin() + below(tasks.size());
    Task task = *at;
    switch (below(8)) {
      case 0:
        tasks.erase(at);
        break;
      case 1:
        tasks.insert(at, task);
        break;
      case 2:
      case 3: {
        tasks.erase(at);
        std::vector<Queue>& all = schedule.ranks[rank].queues;
        std::vector<Task>& target = all[below(all.size())].tasks;
        target.insert(target.begin() + below(target.size() + 1), task);
        break;
      }
      case 4:
        if (task.kind == TaskKind::signal) drop_signal(schedule, rank, task.tag);
        if (task.kind == TaskKind::wait) tasks.erase(at);
        if (task.kind == TaskKind::copy) schedule.fifo_depth = 1;
        break;
      default:
        alter(*at, schedule.goal.ranks);
    }
  }

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }

  static void drop_signal(Schedule& schedule, int rank, int tag) {
    for (int peer = 0; peer < schedule.goal.ranks; ++peer) {
      for (Queue& queue : schedule.ranks[peer].queues) {
        std::erase_if(queue.tasks, [&](const Task& task) {
          const int raiser = task.kind == TaskKind::wait ? task.peer : peer;
          return task.kind >= TaskKind::signal && raiser == rank && task.tag == tag;
        });
      }
    }
  }

  void alter(Task& task, int ranks) {
    if (task.kind >= TaskKind::signal) {
      (task.kind == TaskKind::wait && below(2) == 0 ? task.peer : task.tag) = below(ranks);
      return;
    }
    std::vector<Slice>& operands = below(2) == 0 ? task.sources : task.destinations;
    if (operands.empty()) return;
    const auto at = operands.begin() + below(operands.size());
    switch (below(8)) {
      case 0:
        at->index += below(2) == 0 ? 1 : -1;
        break;
      case 1:
        at->rank = below(ranks);
        break;
      case 2:
        at->buffer = static_cast<Buffer>(below(3));
        break;
      case 3:
        at->count += 1;
        break;
      case 4:
        operands.erase(at);
        break;
      case 5:
        operands.push_back(Slice(*at));
        break;
      case 6:
        std::swap(*at, operands.front());
        break;
      default:
        task.epilogue = task.kind != TaskKind::copy && !task.epilogue;
    }
  }

  std::mt19937& random_;
};

// A built-in schedule with one change, or now and then several.
inline Schedule make_mutant(std::mt19937& random) {
  Mutator mutator(random);
  const Schedule original = mutator.built_in();
  Schedule mutant = original;
  while (mutant == original || random() % 4 == 0) mutator.mutate(mutant);
  return mutant;
}

}  // namespace plait
