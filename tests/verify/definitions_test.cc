// The verifier knows each operation: a built-in schedule is refused for any goal but its own, and
// after any change to its arithmetic.

#include <gtest/gtest.h>

#include "plait/algorithms.h"
#include "plait/formats.h"
#include "plait/verify.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using enum Operation;

// Each algorithm on six ranks, of one host and of three.
std::vector<Schedule> schedules_for(Operation operation) {
  std::vector<Schedule> schedules;
  for (const std::vector<int>& hosts : {std::vector<int>{}, {0, 0, 0, 1, 1, 2}}) {
    const Goal goal{.operation = operation,
                    .ranks = 6,
                    .root = 1,
                    .hosts = hosts,
                    .team = has_teams(operation) ? 2 : 1};
    for (const auto name : algorithms_for(goal)) {
      schedules.push_back(make_schedule(goal, name));
      EXPECT_TRUE(verify(schedules.back()).ok());
    }
  }
  return schedules;
}

// Applies `change` to each task in turn, where it returns true. Returns the number of such tasks.
int expect_each_refused(Operation operation, bool (*change)(Task&)) {
  int changed = 0;
  for (Schedule& schedule : schedules_for(operation)) {
    for (Schedule::Rank& rank : schedule.ranks) {
      for (Queue& queue : rank.queues) {
        for (Task& task : queue.tasks) {
          const Task original = task;
          if (!change(task)) continue;
          ++changed;
          EXPECT_FALSE(verify(schedule).ok()) << to_json(schedule);
          task = original;
        }
      }
    }
  }
  return changed;
}

bool toggle_epilogue(Task& task) {
  if (task.kind != TaskKind::reduce && task.kind != TaskKind::matmul) return false;
  task.epilogue = !task.epilogue;
  return true;
}

bool drop_a_term(Task& task) {
  if (task.kind != TaskKind::reduce) return false;
  task.sources.pop_back();
  return true;
}

bool double_a_term(Task& task) {
  if (task.kind != TaskKind::reduce) return false;
  task.sources.push_back(Slice(task.sources.front()));
  return true;
}

bool skip_the_weights(Task& task) {
  if (task.kind != TaskKind::matmul) return false;
  task.kind = TaskKind::reduce;
  return true;
}

constexpr Operation kLayers[] = {linear_all_reduce, linear_reduce_scatter,
                                 all_gather_linear, all_gather_linear_reduce_scatter,
                                 dispatch_linear,   linear_combine};

TEST(Definitions, EachTermIsTakenOnce) {
  for (const Operation operation :
       {all_reduce, reduce, reduce_scatter, linear_all_reduce, linear_reduce_scatter,
        all_gather_linear_reduce_scatter, linear_combine}) {
    EXPECT_GT(expect_each_refused(operation, drop_a_term), 0);
    EXPECT_GT(expect_each_refused(operation, double_a_term), 0);
  }
}

TEST(Definitions, ALayerHasItsWeightsAndItsEpilogueOnce) {
  for (const Operation operation : kLayers) {
    EXPECT_GT(expect_each_refused(operation, toggle_epilogue), 0);
    EXPECT_GT(expect_each_refused(operation, skip_the_weights), 0);
  }
}

TEST(Definitions, AnotherOperationIsRefused) {
  for (int made = static_cast<int>(barrier); made < kOperationCount; ++made) {
    for (Schedule& schedule : schedules_for(static_cast<Operation>(made))) {
      for (int stated = static_cast<int>(all_reduce); stated < kOperationCount; ++stated) {
        schedule.goal.operation = static_cast<Operation>(stated);
        // A grid of teams of one gathers nothing.
        const bool is_same = made == static_cast<int>(linear_reduce_scatter) &&
                             schedule.goal.operation == all_gather_linear_reduce_scatter;
        EXPECT_EQ(verify(schedule).ok(), stated == made || is_same)
            << schedule.name << " for " << name_of(static_cast<Operation>(made)) << " as "
            << name_of(schedule.goal.operation);
      }
    }
  }
}

TEST(Definitions, AnotherRootIsRefused) {
  for (const Operation operation : {reduce, broadcast, scatter, gather}) {
    for (Schedule& schedule : schedules_for(operation)) {
      // So that every rank has both arrays and any extent fits, which leaves only the result.
      schedule.goal.in_place = schedule.goal.uniform = true;
      schedule.goal.root = 2;
      const Report report = verify(schedule);
      ASSERT_FALSE(report.ok()) << to_json(schedule);
      EXPECT_EQ(report.findings.front().kind, FindingKind::wrong_result) << describe(report);
    }
  }
}

TEST(Definitions, AnotherGridOrTeamIsRefused) {
  for (const Operation operation :
       {all_gather_linear_reduce_scatter, dispatch_linear, linear_combine}) {
    for (Schedule& schedule : schedules_for(operation)) {
      schedule.goal.gather_inner = false;
      EXPECT_EQ(verify(schedule).ok(), operation != all_gather_linear_reduce_scatter);
      schedule.goal.gather_inner = true;
      schedule.goal.team = 3;
      EXPECT_FALSE(verify(schedule).ok());
    }
  }
}

}  // namespace
}  // namespace plait
