#include "algorithms/algorithms.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>

#include "plait/error.h"
#include "plait/verify.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using enum Operation;

// Unequal, interleaved, and not numbered in the order of their lowest ranks.
std::vector<int> mixed_hosts(int ranks) {
  std::vector<int> hosts(ranks);
  for (int rank = 0; rank < ranks; ++rank) hosts[rank] = (rank * rank / 3 + 2) % 3;
  return hosts;
}

void prove_all(const Goal& goal) {
  const auto planned = planner_candidates(goal);
  for (const std::string_view name : algorithms_for(goal)) {
    const bool is_planned = std::count(planned.begin(), planned.end(), name) != 0;
    // Tiles only multiply the chunks, and cost more to prove than all the rest.
    if ((name == "pipelined" || name == "overlapped") && goal.ranks > 12 &&
        has_teams(goal.operation)) {
      continue;
    }
    SCOPED_TRACE(fmt::format("{} on {} ranks, hosts [{}], team {}, shared {}", name, goal.ranks,
                             fmt::join(goal.hosts, " "), goal.team, goal.shared_arrays));
    const ProvedSchedule proof = prove(make_schedule(goal, name));
    if (is_reduction(goal.operation)) {
      EXPECT_TRUE(proof.has_epilogue());
      EXPECT_TRUE(proof.is_canonical() || !is_planned);
    }
  }
}

class EveryAlgorithm : public testing::TestWithParam<int> {};

TEST_P(EveryAlgorithm, IsProvedOnUpTo33Ranks) {
  const auto operation = static_cast<Operation>(GetParam());
  for (int ranks = 1; ranks <= 33; ++ranks) {
    for (int team = 1; team <= (has_teams(operation) ? ranks : 1); ++team) {
      if (ranks % team != 0) continue;
      Goal goal{.operation = operation,
                .ranks = ranks,
                .root = is_rooted(operation) ? ranks * 2 / 3 : 0,
                .team = team,
                .gather_inner = (ranks + team) % 2 == 0};
      prove_all(goal);
      if (ranks <= 9) {
        Goal shared = goal;
        shared.shared_arrays = true;
        prove_all(shared);
      }
      goal.hosts = mixed_hosts(ranks);
      prove_all(goal);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Algorithms, EveryAlgorithm, testing::Range(1, kOperationCount),
                         [](const auto& info) {
                           return std::string(name_of(static_cast<Operation>(info.param)));
                         });

TEST(Algorithms, DirectIsProvedOnUpTo33Ranks) {
  for (int ranks = 1; ranks <= 33; ++ranks) {
    const Goal goal{
        .operation = all_reduce, .ranks = ranks, .in_place = true, .shared_arrays = true};
    EXPECT_TRUE(prove(make_schedule(goal, "direct")).is_canonical());
  }
}

TEST(Algorithms, TheMeshesAreRightInPlace) {
  for (const Operation operation : {all_reduce, reduce, reduce_scatter, all_gather, broadcast}) {
    for (int ranks = 1; ranks <= 7; ++ranks) {
      const Goal goal{
          .operation = operation, .ranks = ranks, .hosts = mixed_hosts(ranks), .in_place = true};
      for (const std::string_view name : planner_candidates(goal)) {
        EXPECT_NO_THROW(prove(make_schedule(goal, name))) << name << " " << name_of(operation);
      }
    }
  }
}

TEST(Algorithms, BruckSendsLogarithmicallyManyMessagesForAnyP) {
  for (const Operation operation : {all_gather, all_to_all}) {
    for (int ranks = 2; ranks <= 13; ++ranks) {
      const auto proof = prove(make_schedule({.operation = operation, .ranks = ranks}, "bruck"));
      EXPECT_EQ(proof.messages().size(), ranks * std::bit_width(ranks - 1U));
    }
  }
}

TEST(Algorithms, HierarchicalSendsABlockToEachHostOnce) {
  const Goal goal{.operation = all_gather, .ranks = 6, .hosts = {0, 0, 0, 1, 1, 2}};
  EXPECT_EQ(prove(make_schedule(goal, "hierarchical")).messages().size(), 6 * 2);
}

TEST(Algorithms, ARingIsNotCanonical) {
  EXPECT_FALSE(prove(make_schedule({.operation = all_reduce, .ranks = 3}, "ring")).is_canonical());
}

TEST(Algorithms, TooManyRanksAreRefusedBeforeMemoryIsTaken) {
  const auto refusal = [](const char* words) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
  };
  EXPECT_THAT([] { make_schedule({.operation = all_reduce, .ranks = 16384}, "one_shot"); },
              refusal("up to 4096 ranks, not 16384"));
  EXPECT_THAT([] { make_schedule({.operation = linear_all_reduce, .ranks = 4096}, "pipelined"); },
              refusal("past the limit"));
}

TEST(Algorithms, AnUnsuitableNameListsTheOthers) {
  EXPECT_THAT([] { make_schedule({.operation = gather, .ranks = 2}, "ring"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("one_shot, binomial_tree")));
}

}  // namespace
}  // namespace plait
