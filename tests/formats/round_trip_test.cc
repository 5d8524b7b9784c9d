#include <gtest/gtest.h>

#include "plait/algorithms.h"
#include "plait/formats.h"
#include "plait/msccl.h"
#include "plait/verify.h"

namespace plait {
namespace {

std::vector<Schedule> built_in_schedules() {
  std::vector<Schedule> schedules;
  for (int operation = 1; operation < kOperationCount; ++operation) {
    for (const std::vector<int>& hosts :
         {std::vector{0}, {0, 0}, {0, 0, 0, 0, 0}, {0, 0, 1, 1, 1, 2}}) {
      for (const bool shared_arrays : {false, true}) {
        const int ranks = static_cast<int>(hosts.size());
        const Goal goal{.operation = static_cast<Operation>(operation),
                        .ranks = ranks,
                        .root = ranks - 1,
                        .hosts = hosts,
                        .shared_arrays = shared_arrays};
        for (const auto name : algorithms_for(goal)) schedules.push_back(make_schedule(goal, name));
      }
    }
  }
  return schedules;
}

Schedule without_lines(ScheduleFile file) {
  for (Schedule::Rank& rank : file.schedule.ranks) {
    for (Queue& queue : rank.queues) {
      for (Task& task : queue.tasks) task.line = 0;
    }
  }
  return std::move(file.schedule);
}

TEST(RoundTrip, JsonHoldsEverything) {
  for (Schedule& schedule : built_in_schedules()) {
    schedule.name += " \"<\\\n\xc3\xa9";
    schedule.fifo_depth = 5;
    schedule.usage = {true, 1, 2, int64_t{1} << 60};
    ASSERT_TRUE(without_lines(parse_schedule(to_json(schedule))) == schedule) << to_json(schedule);
  }
}

TEST(RoundTrip, EveryCollectiveIsSoundAsMscclXml) {
  int in_place = 0;
  for (Schedule& schedule : built_in_schedules()) {
    const Goal& goal = schedule.goal;
    if (is_fused(goal.operation) || goal.operation == Operation::barrier) continue;
    schedule.usage.either_placement = true;
    schedule.usage.either_placement = verify(schedule).ok();
    in_place += schedule.usage.either_placement ? 1 : 0;
    const Schedule read = parse_schedule(to_msccl_xml(schedule), {.root = goal.root}).schedule;
    ASSERT_TRUE(read.goal.operation == goal.operation && verify(read).ok()) << to_json(schedule);
    EXPECT_EQ(read.usage.either_placement, schedule.usage.either_placement);
  }
  EXPECT_GT(in_place, 50);
}

}  // namespace
}  // namespace plait
