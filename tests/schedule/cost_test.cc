#include "schedule/cost.h"

#include <gtest/gtest.h>

namespace plait {
namespace {

// An input chunk takes 1 s in memory, 2 s within a host and 10 s between hosts.
constexpr Machine kMachine{.within_host = {.latency = 0.5, .bandwidth = 50},
                           .between_hosts = {.latency = 7, .bandwidth = 10},
                           .memory_bandwidth = 100,
                           .flops = 10};
constexpr ChunkCost kChunk{.bytes = {100, 200, 100}, .flops = 300};

Schedule broadcast_by_messages(std::vector<int> hosts) {
  Schedule schedule({.operation = Operation::broadcast, .ranks = 3, .hosts = std::move(hosts)});
  for (int rank = 1; rank < 3; ++rank) {
    schedule.queue(0).send(schedule.input(0), rank);
    schedule.queue(rank).recv(schedule.output(rank), 0);
  }
  return schedule;
}

TEST(Cost, AMessageTravelsWhileItsSenderGoesOn) {
  const Timeline timeline = predict(broadcast_by_messages({}), kMachine, kChunk);
  EXPECT_DOUBLE_EQ(timeline.tasks[1].start, 2);
  EXPECT_DOUBLE_EQ(timeline.tasks[2].start, 2 + 2 + 0.5);
  EXPECT_DOUBLE_EQ(timeline.total, 2 + 2 + 2 + 0.5 + 2);
  EXPECT_TRUE(timeline.critical_path == (std::vector{0, 1, 3}));
}

TEST(Cost, MessagesShareTheLinkOfAHost) {
  EXPECT_DOUBLE_EQ(predict(broadcast_by_messages({0, 1, 2}), kMachine, kChunk).total,
                   2 + 10 + 10 + 7 + 2);
}

TEST(Cost, APeersSliceIsChargedByItsFormatAndLink) {
  Schedule schedule({.operation = Operation::linear_all_reduce, .ranks = 2});
  const Slice partial = schedule.add_scratch(0, schedule.input(0), Format::partial);
  schedule.queue(0).matmul({schedule.input(0)}, {partial}).signal(0);
  schedule.queue(1).wait(0, 0).reduce({partial}, {schedule.output(1)}, true);
  const Timeline timeline = predict(schedule, kMachine, kChunk);
  EXPECT_DOUBLE_EQ(timeline.tasks[0].end, 1 + 30 + 2);
  EXPECT_DOUBLE_EQ(timeline.total, 33 + 0.5 + (0.5 + 4 + 1));
}

TEST(Cost, ARankRunsOneTaskAtATimeAndABlockedOneNever) {
  Schedule schedule({.ranks = 1});
  for (int queue = 0; queue < 2; ++queue) {
    schedule.queue(0, queue).copy(schedule.input(0), {schedule.output(0)});
  }
  schedule.queue(0, 1).wait(0, 3);
  const Timeline timeline = predict(schedule, kMachine, kChunk);
  EXPECT_DOUBLE_EQ(timeline.total, 4);
  EXPECT_LT(timeline.tasks[2].start, 0);
}

}  // namespace
}  // namespace plait
