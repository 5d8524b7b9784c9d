#include "plait/verify.h"

#include <gtest/gtest.h>

#include <climits>

#include "plait/error.h"

namespace plait {
namespace {

using enum FindingKind;
using enum Operation;

// Whether there is a finding of this kind whose text holds all the phrases.
testing::AssertionResult finds(const Schedule& schedule, FindingKind kind,
                               std::initializer_list<std::string_view> phrases) {
  const Report report = verify(schedule);
  for (const Finding& finding : report.findings) {
    bool matches = finding.kind == kind;
    for (const auto phrase : phrases) {
      matches &= describe(finding).find(phrase) != std::string::npos;
    }
    if (matches) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the report is:\n" << describe(report);
}

std::vector<Task>& tasks(Schedule& schedule, int rank) { return schedule.queue(rank).tasks; }

// Each rank stages its term, signals, waits for the others, and sums all the terms.
Schedule one_shot(const Goal& goal) {
  Schedule schedule(goal);
  const bool fused = is_fused(goal.operation);
  std::vector<Slice> terms;
  for (int rank = 0; rank < goal.ranks; ++rank) {
    const Slice in = schedule.input(rank);
    terms.push_back(schedule.add_scratch(rank, in, fused ? Format::partial : Format::input));
    Queue& queue = schedule.queue(rank);
    (fused ? queue.matmul({in}, {terms.back()}) : queue.copy(in, {terms.back()})).signal(0);
  }
  for (int rank = 0; rank < goal.ranks; ++rank) {
    for (int peer = 0; peer < goal.ranks; ++peer) {
      if (peer != rank) schedule.queue(rank).wait(peer, 0);
    }
    schedule.queue(rank).reduce(terms, {schedule.output(rank)}, /*epilogue=*/true);
  }
  return schedule;
}

Schedule one_shot(int ranks = 3) { return one_shot({.operation = all_reduce, .ranks = ranks}); }

// Two ranks send each other `sends` messages of `count` chunks before they receive any.
Schedule exchange(int sends, int count = 1) {
  Schedule schedule(
      {.operation = all_gather, .ranks = 2, .chunks_per_block = sends * count, .uniform = true});
  for (int rank = 0; rank < 2; ++rank) {
    const Slice in = schedule.input(rank);
    const Slice out = schedule.output(rank);
    Queue& queue = schedule.queue(rank).copy(in, {out.at(rank * in.count, in.count)});
    for (int i = 0; i < sends; ++i) queue.send(in.at(i * count, count), 1 - rank);
    for (int i = 0; i < sends; ++i) {
      queue.recv(out.at((1 - rank) * in.count + i * count, count), 1 - rank);
    }
  }
  return schedule;
}

// Rank 0 sums ranks 2 and 3 apart, keeps that in `format`, and adds it to its own and rank 1's.
Schedule two_stages(std::vector<int> hosts, Format format) {
  Schedule schedule({.operation = reduce, .ranks = 4, .hosts = std::move(hosts)});
  for (int rank = 1; rank < 4; ++rank) schedule.queue(rank).send(schedule.input(rank), 0);
  const Slice pair = schedule.add_scratch(0, schedule.input(0), format);
  schedule.queue(0)
      .reduce({message(3), message(2)}, {pair})
      .reduce({schedule.input(0), message(1), pair}, {schedule.output(0)});
  return schedule;
}

TEST(Prove, GivesTheFactsOfASoundSchedule) {
  const ProvedSchedule sum = prove(one_shot());
  EXPECT_TRUE(sum.is_canonical() && sum.has_epilogue() && sum.messages().empty());
  const ProvedSchedule staged = prove(two_stages({}, Format::partial));
  EXPECT_FALSE(staged.has_epilogue());
  ASSERT_EQ(staged.messages().size(), 3U);
  const Message& second = staged.messages()[1];
  EXPECT_TRUE(second.sender == (TaskId{2, 0, 0}) && second.receiver == (TaskId{0, 0, 0}));
  EXPECT_EQ(second.receiver_operand, 1);
  EXPECT_TRUE(second.chunks == std::vector<ChunkType>(1));
}

TEST(Prove, ThrowsForAnUnsoundSchedule) {
  EXPECT_THROW(prove(exchange(3)), Error);
  Schedule scribbles({.ranks = 1});
  scribbles.queue(0).copy(scribbles.output(0), {scribbles.input(0)});
  EXPECT_EQ(verify(scribbles).warnings.size(), 2U);
  EXPECT_NO_THROW(prove(scribbles));
  scribbles.goal.shared_arrays = true;
  EXPECT_THROW(prove(scribbles), Error);
}

TEST(Canonical, FollowsHostsAndForbidsEarlyRounding) {
  EXPECT_TRUE(prove(two_stages({0, 0, 1, 1}, Format::partial)).is_canonical());
  EXPECT_TRUE(prove(two_stages({7, 5, 1, 1}, Format::partial)).is_canonical());
  EXPECT_FALSE(prove(two_stages({}, Format::partial)).is_canonical());
  EXPECT_FALSE(prove(two_stages({0, 1, 0, 1}, Format::partial)).is_canonical());
  EXPECT_FALSE(prove(two_stages({0, 0, 1, 1}, Format::output)).is_canonical());
  EXPECT_FALSE(prove(two_stages({0, 0, 1, 1}, Format::input)).is_canonical());
}

TEST(Malformed, OperandsOutOfBoundsOrReach) {
  const auto with_source = [](Slice source, std::vector<int> hosts = {}) {
    Schedule schedule = one_shot();
    schedule.goal.hosts = std::move(hosts);
    tasks(schedule, 0).front().sources = {source};
    return schedule;
  };
  EXPECT_TRUE(finds(with_source({0, Buffer::input, 1}), malformed, {"input[1] is out of bounds"}));
  EXPECT_TRUE(finds(with_source({0, Buffer::input, INT_MAX, INT_MIN}), malformed, {"negative"}));
  EXPECT_TRUE(finds(with_source({0, Buffer::input, 0, INT_MAX}), malformed, {"past the limit"}));
  EXPECT_TRUE(finds(with_source({-1}), malformed, {"rank -1 is not one of the 3"}));
  EXPECT_TRUE(finds(with_source({1}), malformed, {"shared_arrays"}));
  EXPECT_TRUE(finds(with_source(message(0)), malformed, {"with itself"}));
  EXPECT_TRUE(finds(with_source({0}, {0, 0, 1}), malformed, {"rank 2 is on another host"}));
  EXPECT_TRUE(finds(with_source({0}, {0}), malformed, {"hosts lists 1 ranks"}));
  EXPECT_TRUE(
      finds(with_source({0, Buffer::output}), malformed, {"has format input where output"}));
}

TEST(Malformed, AGridWithMoreProductsThanAnyScheduleCouldHave) {
  Schedule schedule({.ranks = 16384, .team = 128});
  schedule.goal.operation = all_gather_linear_reduce_scatter;
  EXPECT_TRUE(finds(schedule, malformed, {"products are past the limit"}));
}

TEST(Malformed, RaggedChunksCannotStandForEachOther) {
  Schedule schedule = exchange(2);
  schedule.goal.uniform = false;
  EXPECT_TRUE(verify(schedule).ok());
  std::swap(tasks(schedule, 0)[1], tasks(schedule, 0)[2]);
  EXPECT_TRUE(finds(schedule, malformed, {"has extent 0 where the source has extent 1"}));
}

TEST(Malformed, InputRowsOfALayerCutAlongKStayOnTheirRank) {
  Schedule schedule = one_shot({.operation = linear_all_reduce, .ranks = 2});
  schedule.queue(0).copy(schedule.input(0), {schedule.add_scratch(1, schedule.input(0))});
  EXPECT_TRUE(finds(schedule, malformed, {"whose K may differ"}));
}

TEST(Malformed, AShiftedOverlap) {
  Schedule schedule({.ranks = 1, .chunks_per_block = 3, .in_place = true, .uniform = true});
  schedule.queue(0).copy(schedule.input(0).at(0, 2), {schedule.output(0).at(1, 2)});
  EXPECT_TRUE(finds(schedule, malformed, {"output[1:3] overlaps input[0:2]"}));

  // Sources may overlap each other, and one may be the destination.
  Schedule sum({.ranks = 1, .chunks_per_block = 5, .in_place = true, .uniform = true});
  const Slice x = sum.input(0);
  sum.queue(0).reduce({x.at(3, 2), x.at(0, 2), x.at(1, 2)}, {x.at(3, 2)});
  EXPECT_TRUE(verify(sum).ok());
  tasks(sum, 0).back().sources.push_back(x.at(2, 2));
  EXPECT_TRUE(finds(sum, malformed, {"input[3:5] overlaps input[2:4]"}));
}

TEST(Malformed, WhatWouldReachTheNextRound) {
  Schedule schedule = one_shot();
  schedule.queue(1).signal(5).send(schedule.input(1), 2);
  EXPECT_TRUE(finds(schedule, malformed, {"no task waits for rank 1's signal 5"}));
  EXPECT_TRUE(finds(schedule, malformed, {"rank 2 never receives"}));
  schedule.queue(1, 1).send(schedule.input(1), 2);
  EXPECT_TRUE(finds(schedule, malformed, {"two queues of rank 1 send to rank 2"}));
  schedule.queue(1, 1).signal(5);
  EXPECT_TRUE(finds(schedule, malformed, {"raises signal 5 twice"}));
}

TEST(Deadlock, ShowsTheCycleAtTheStatedDepth) {
  EXPECT_TRUE(verify(exchange(2)).ok());
  Schedule schedule = exchange(3);
  EXPECT_TRUE(finds(schedule, deadlock,
                    {"2 queues", "rank 0, queue 0, step 3", "rank 1, queue 0, step 3", "room"}));
  schedule.fifo_depth = 3;
  EXPECT_TRUE(verify(schedule).ok());
  schedule.queue(0).wait(1, 9);
  EXPECT_TRUE(finds(schedule, deadlock, {"signal 9: no task raises it"}));
}

// Six chunks are three messages once no more than two fit in one: above 1 KiB / 3 a chunk.
TEST(Deadlock, NamesTheSizeAtWhichItStarts) {
  Schedule schedule = exchange(1, 6);
  schedule.usage = {.message_bytes = 1024, .max_bytes = 4097};
  EXPECT_TRUE(finds(schedule, deadlock, {"in calls above 4 KiB", "holds 2 chunks"}));
  schedule.usage.max_bytes = 4096;
  const Report report = verify(schedule);
  EXPECT_TRUE(report.ok() && report.warnings.size() == 1);
}

TEST(Race, ShowsBothAccessesAcrossRanks) {
  Schedule schedule = one_shot();
  tasks(schedule, 2).erase(tasks(schedule, 2).begin() + 3);
  EXPECT_TRUE(finds(schedule, race,
                    {"rank 1's scratch[0]", "rank 1, queue 0, step 0", "writes it",
                     "rank 2, queue 0, step 3", "reads it"}));
}

// More queues than one pass of the clocks carries.
TEST(Race, IsFoundOnEveryRankOfMany) {
  const Schedule sound = one_shot(40);
  ASSERT_TRUE(verify(sound).ok());
  for (int rank = 0; rank < 40; ++rank) {
    Schedule schedule = sound;
    std::swap(tasks(schedule, rank)[0], tasks(schedule, rank)[1]);
    EXPECT_TRUE(finds(schedule, race, {"rank " + std::to_string(rank) + "'s scratch[0]"}));
  }
}

TEST(Race, APeerMustBeDoneWithAnArrayAtReturn) {
  Schedule schedule({.operation = broadcast, .ranks = 2, .shared_arrays = true});
  for (int rank = 0; rank < 2; ++rank) {
    schedule.queue(rank).copy(schedule.input(0), {schedule.output(rank)});
  }
  EXPECT_TRUE(finds(schedule, race, {"may return while a peer still uses rank 0's input[0]"}));
  schedule.queue(1).signal(0);
  schedule.queue(0, 1).wait(1, 0);
  EXPECT_TRUE(verify(schedule).ok());
}

TEST(Race, IsCheckedInEachPlacement) {
  Schedule schedule({.operation = all_reduce, .ranks = 2, .uniform = true});
  for (int rank = 0; rank < 2; ++rank) {
    schedule.queue(rank, 1).send(schedule.input(rank), 1 - rank);
    schedule.queue(rank).reduce({schedule.input(rank), message(1 - rank)}, {schedule.output(rank)});
  }
  EXPECT_TRUE(verify(schedule).ok());
  schedule.usage.either_placement = true;
  EXPECT_TRUE(finds(schedule, race, {"in place, ", "(and 1 more like it)"}));
}

TEST(WrongResult, SaysWhatIsMissingOrDoubledAndHow) {
  Schedule schedule = one_shot();
  std::vector<Slice>& terms = tasks(schedule, 1).back().sources;
  terms[2] = terms[0];
  EXPECT_TRUE(finds(schedule, wrong_result,
                    {"rank 1's output[0]", "missing: rank 2's input[0]",
                     "more than once: rank 0's input[0]", "rank 0, queue 0, step 0", "sets out"}));
  terms[2] = schedule.add_scratch(1, terms[1]);
  EXPECT_TRUE(finds(schedule, wrong_result, {"not wanted: rank 1's scratch[1] (undefined)"}));
}

TEST(WrongResult, ASumThatDoublesAHundredTimesIsStillExplained) {
  Schedule schedule({.operation = all_reduce, .ranks = 1, .in_place = true});
  const Slice x = schedule.output(0);
  for (int i = 0; i < 100; ++i) schedule.queue(0).reduce({x, x}, {x});
  EXPECT_TRUE(finds(schedule, wrong_result, {"too many terms", "92 more tasks"}));
}

TEST(WrongResult, TheEpilogueComesOnceAndLast) {
  Schedule layer = one_shot({.operation = linear_all_reduce, .ranks = 2});
  EXPECT_TRUE(prove(layer).has_epilogue());
  tasks(layer, 0).front().epilogue = true;
  EXPECT_TRUE(finds(
      layer, wrong_result,
      {"the epilogue comes before the sum is complete", "rank 0, queue 0, step 0: epilogue("}));

  Schedule sum = one_shot();
  tasks(sum, 2).back().epilogue = false;
  EXPECT_TRUE(finds(sum, wrong_result, {"rank 2's output[0] has had the epilogue 0 times, not 1"}));
  sum = one_shot();
  sum.queue(0).reduce({sum.output(0)}, {sum.output(0)}, /*epilogue=*/true);
  EXPECT_TRUE(finds(sum, wrong_result, {"the epilogue 2 times"}));
}

TEST(WrongResult, RowsMustMeetTheRightWeights) {
  Schedule schedule({.operation = all_gather_linear, .ranks = 2});
  for (int rank = 0; rank < 2; ++rank) {
    const Slice in = schedule.input(rank);
    const Slice out = schedule.output(rank);
    schedule.queue(rank).matmul({in}, {out.at(rank)}, true).send(out.at(rank), 1 - rank);
    schedule.queue(rank).recv(out.at(1 - rank), 1 - rank);
  }
  EXPECT_TRUE(finds(schedule, wrong_result, {"missing: rank 0's input[0] times rank 1's weights"}));
}

TEST(InputOverwritten, OutOfPlaceAndOffTheRoot) {
  Schedule schedule = two_stages({}, Format::partial);
  schedule.queue(1).reduce({schedule.input(1), schedule.input(1)}, {schedule.input(1)});
  EXPECT_TRUE(finds(schedule, input_overwritten, {"rank 1's input[0] is written"}));
  schedule.goal.in_place = true;
  EXPECT_TRUE(finds(schedule, input_overwritten, {"rank 1 is not the root"}));
  schedule.goal.uniform = true;
  EXPECT_TRUE(verify(schedule).ok());
}

}  // namespace
}  // namespace plait
