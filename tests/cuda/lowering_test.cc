#include <fmt/format.h>
#include <gtest/gtest.h>

#include <set>

#include "cuda/read_back.h"
#include "plait/algorithms.h"
#include "schedule/goal.h"

namespace plait::cuda {
namespace {

using enum Operation;

Report read_and_verify(const std::vector<Lowered>& ranks, Reading reading) {
  return verify(ReadBack(ranks, reading).schedule);
}

// What a schedule cannot say: that the streams fork and join, and that flags and marks agree.
void check_bookkeeping(const std::vector<Lowered>& ranks) {
  std::set<std::array<int, 4>> raised;
  std::set<std::array<int, 4>> awaited;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    std::vector<const StreamOp*> records;
    std::array<const StreamOp*, kStreamCount> last{};
    std::set<const StreamOp*> joined;
    std::set<int> flags;
    for (const StreamOp& each : ranks[rank].operations) {
      const bool waits_here = each.kind == StreamOp::wait && each.peer == rank;
      if (waits_here) {
        ASSERT_TRUE(records.at(each.mark)->is_awaited_here);
        if (each.stream == kCallerStream) joined.insert(records[each.mark]);
      } else if (each.kind == StreamOp::wait) {
        ASSERT_TRUE(flags.insert(each.flag).second && each.flag < ranks[rank].flags);
        awaited.insert({each.peer, each.mark, rank, each.flag});
      } else if (each.kind == StreamOp::record) {
        ASSERT_EQ(each.mark, std::ssize(records));
        records.push_back(&each);
        for (const auto [waiter, flag] : each.waiters) {
          raised.insert({rank, each.mark, waiter, flag});
        }
      }
      if (each.stream != kCallerStream && last[each.stream] == nullptr) {
        ASSERT_TRUE(waits_here && records[each.mark]->stream == kCallerStream);
      }
      ASSERT_EQ(each.kind == StreamOp::exchange, !each.sends.empty() || !each.receives.empty());
      last[each.stream] = &each;
    }
    for (const int side : {kSideStream, kNetworkStream}) {
      ASSERT_TRUE(last[side] == nullptr || joined.contains(last[side]));
    }
  }
  EXPECT_EQ(raised, awaited);
}

// In whatever order a graph runs its branches, a wait for a peer comes after the rank's own earlier
// signals to peers.
void check_waits_follow_signals(const Lowered& rank) {
  std::vector<int> stream_of_mark;
  std::array<int, kStreamCount> last_signal{-1, -1, -1};
  std::map<std::pair<int, int>, int>
      followed;  // the latest mark, by the waiting stream and its own
  for (const StreamOp& each : rank.operations) {
    if (each.kind == StreamOp::record) {
      stream_of_mark.push_back(each.stream);
      if (!each.waiters.empty()) last_signal[each.stream] = each.mark;
    } else if (each.kind == StreamOp::wait && each.peer == rank.program.rank) {
      followed[{each.stream, stream_of_mark[each.mark]}] = each.mark;
    } else if (each.kind == StreamOp::wait) {
      for (int other = 0; other < kStreamCount; ++other) {
        if (other == each.stream) continue;
        ASSERT_GE(followed.try_emplace({each.stream, other}, -1).first->second, last_signal[other]);
      }
    }
  }
}

void prove_lowering(const Schedule& schedule) {
  const ProvedSchedule proof = prove(schedule);
  const std::vector<Lowered> ranks = lower(proof);
  check_bookkeeping(ranks);
  for (const Lowered& rank : ranks) check_waits_follow_signals(rank);
  for (const Reading reading : {Reading::loose, Reading::strict}) {
    const Report report = read_and_verify(ranks, reading);
    ASSERT_TRUE(report.ok()) << describe(report);
    EXPECT_EQ(report.canonical, proof.is_canonical());
  }
}

void prove_every_algorithm(const Goal& goal) {
  for (const std::string_view name : algorithms_for(goal)) {
    SCOPED_TRACE(fmt::format("{} by {} on {} ranks, hosts [{}], team {}", name_of(goal.operation),
                             name, goal.ranks, fmt::join(goal.hosts, " "), goal.team));
    Schedule schedule = make_schedule(goal, name);
    prove_lowering(schedule);
    // A call runs in place whenever the schedule is right that way.
    schedule.goal.in_place = true;
    schedule.goal.uniform = goal.operation == all_to_all;
    if (!is_fused(goal.operation) && verify(schedule).ok()) prove_lowering(schedule);
  }
}

TEST(Lowering, OfEveryAlgorithmIsProved) {
  const std::vector<std::vector<int>> layouts{
      {0},    {0, 0},    {0, 0, 0},    {0, 0, 0, 0},       {0, 0, 0, 0, 0, 0, 0, 0},
      {0, 1}, {0, 1, 2}, {0, 0, 1, 1}, {1, 0, 0, 0, 1, 2}, {0, 0, 0, 0, 1, 1, 1, 1}};
  for (int index = static_cast<int>(all_reduce); index < kOperationCount; ++index) {
    const auto operation = static_cast<Operation>(index);
    for (const std::vector<int>& hosts : layouts) {
      const int ranks = static_cast<int>(hosts.size());
      for (int team = 1; team <= (has_teams(operation) ? ranks : 1); ++team) {
        if (ranks % team != 0) continue;
        prove_every_algorithm({.operation = operation,
                               .ranks = ranks,
                               .root = is_rooted(operation) ? ranks * 2 / 3 : 0,
                               .hosts = hosts,
                               .team = team});
      }
    }
  }
}

// Each rank's queues send in one order and receive in the other, which NCCL would mismatch.
TEST(Lowering, KeepsChannelsAndQueuesApart) {
  Schedule schedule({.operation = all_gather, .ranks = 2, .chunks_per_block = 3, .hosts = {0, 1}});
  for (int rank = 0; rank < 2; ++rank) {
    const int peer = 1 - rank;
    schedule.queue(rank).copy(schedule.input(rank), {schedule.output(rank).at(3 * rank, 3)});
    for (int chunk = 0; chunk < 3; ++chunk) {
      schedule.queue(rank, 1 + chunk).send(schedule.input(rank).at(chunk), peer, chunk);
      schedule.queue(rank).recv(schedule.output(rank).at(3 * peer + 2 - chunk), peer, 2 - chunk);
    }
  }
  prove_lowering(schedule);
}

std::vector<Lowered> lowered(Operation operation, std::vector<int> hosts, std::string_view name) {
  const int ranks = static_cast<int>(hosts.size());
  return lower(prove(
      make_schedule({.operation = operation, .ranks = ranks, .hosts = std::move(hosts)}, name)));
}

TEST(Lowering, PutsATilesTransferBesideTheNextMatmul) {
  for (const auto& [hosts, name] :
       {std::pair(std::vector{0, 0}, "overlapped"), {{0, 1}, "pipelined"}}) {
    const std::vector<Lowered> ranks = lowered(linear_reduce_scatter, hosts, name);
    int matmuls = 0;
    int before_last_matmul = 0;
    int moves = 0;
    int before_first_wait = 99;
    for (const StreamOp& each : ranks.front().operations) {
      if (each.kind == StreamOp::work && each.step.kind == Program::Step::matmul) {
        EXPECT_EQ(each.stream, kCallerStream);
        ++matmuls;
        before_last_matmul = moves;
      } else if (each.kind == StreamOp::work || each.kind == StreamOp::exchange) {
        EXPECT_NE(each.stream, kCallerStream);
        ++moves;
      } else if (each.kind == StreamOp::wait && each.stream == kCallerStream) {
        before_first_wait = std::min(before_first_wait, matmuls);
      }
    }
    EXPECT_EQ(before_first_wait, matmuls) << name << ": a matmul waits for a transfer";
    EXPECT_GE(before_last_matmul, 7) << name;
  }
}

TEST(ReadingBack, FindsAMissingWait) {
  std::vector<Lowered> ranks = lowered(all_reduce, {0, 0, 0}, "two_shot");
  for (size_t i = 0; i < ranks[1].operations.size(); ++i) {
    if (ranks[1].operations[i].kind != StreamOp::wait) continue;
    std::vector<Lowered> broken = ranks;
    broken[1].operations.erase(broken[1].operations.begin() + static_cast<int>(i));
    EXPECT_FALSE(read_and_verify(broken, Reading::loose).ok()) << i;
  }
}

TEST(ReadingBack, FindsASendThatIsNotGroupedWithItsReceive) {
  std::vector<Lowered> ranks = lowered(all_gather, {0, 1}, "one_shot");
  for (Lowered& rank : ranks) {
    auto& operations = rank.operations;
    const auto group = std::find_if(operations.begin(), operations.end(), [](const StreamOp& each) {
      return each.kind == StreamOp::exchange;
    });
    StreamOp sends = *group;
    sends.receives.clear();
    group->sends.clear();
    operations.insert(group, sends);
  }
  EXPECT_TRUE(read_and_verify(ranks, Reading::loose).ok());
  EXPECT_EQ(read_and_verify(ranks, Reading::strict).findings.at(0).kind, FindingKind::deadlock);
}

}  // namespace
}  // namespace plait::cuda
