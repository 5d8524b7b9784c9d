#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <set>
#include <thread>

#include "plait/error.h"
#include "platform/numa.h"
#include "platform/parallel.h"

namespace plait {
namespace {

const char* const kTwoNodes = "pack:2 [numa] core:6 pu:2";
const char* const kSixNodes = "pack:2 group:3 [numa] core:2 pu:2";

TEST(Topology, RanksShareOutEveryCoreOnce) {
  for (const auto& [description, nodes] : {std::pair(kTwoNodes, 2), std::pair(kSixNodes, 6)}) {
    const Topology topology = synthetic_topology(description);
    ASSERT_EQ(topology.cores.size(), 12);
    for (int ranks = 1; ranks <= 12; ++ranks) {
      std::multiset<int> cpus;
      for (int rank = 0; rank < ranks; ++rank) {
        const std::vector<Core> share = share_of_cores(topology, rank, ranks);
        EXPECT_NEAR(share.size(), 12.0 / ranks, 0.99);
        if (ranks % nodes == 0) {
          EXPECT_EQ(share.front().node, share.back().node) << description << ", " << ranks;
        }
        for (const Core& core : share) cpus.insert(core.cpus.begin(), core.cpus.end());
      }
      EXPECT_EQ(cpus.size(), 24);
      EXPECT_EQ(std::set(cpus.begin(), cpus.end()).size(), 24);
    }
    EXPECT_EQ(share_of_cores(topology, 29, 30).size(), 1);
  }
  EXPECT_THROW(synthetic_topology("nonsense"), Error);
}

TEST(Numa, ItemsFollowTheThreads) {
  const Topology two = synthetic_topology(kTwoNodes);
  const Topology six = synthetic_topology(kSixNodes);
  using Shares = std::vector<NodeShare>;
  EXPECT_EQ(shares_of_nodes(two.cores, 12, 256), (Shares{{0, {0, 128}}, {1, {128, 256}}}));
  EXPECT_EQ(shares_of_nodes(two.cores, 3, 30), (Shares{{0, {0, 20}}, {1, {20, 30}}}));
  EXPECT_EQ(shares_of_nodes(two.cores, 1, 30), (Shares{{0, {0, 30}}}));
  EXPECT_EQ(shares_of_nodes(six.cores, 2, 10), (Shares{{0, {0, 5}}, {3, {5, 10}}}));
  EXPECT_EQ(shares_of_nodes(six.cores, 12, 64), (Shares{{0, {0, 11}},
                                                        {1, {11, 21}},
                                                        {2, {21, 32}},
                                                        {3, {32, 43}},
                                                        {4, {43, 53}},
                                                        {5, {53, 64}}}));
  // A rank that has one node to itself keeps everything there.
  EXPECT_EQ(shares_of_nodes(share_of_cores(six, 4, 6), 2, 9), (Shares{{4, {0, 9}}}));
}

TEST(Numa, AJobOfFewPartsUsesEveryNode) {
  const Topology six = synthetic_topology(kSixNodes);
  std::vector<int> nodes;
  for (int thread = 0; thread < 12; ++thread) {
    nodes.insert(nodes.end(), parts_of_thread(thread, 12, 6).size(),
                 node_of_thread(six.cores, thread, 12));
  }
  EXPECT_EQ(nodes, (std::vector{0, 1, 2, 3, 4, 5}));
}

// Two real cores are declared to be two nodes, so that the binding itself runs.
TEST(Numa, PoolThreadsKeepToTheirNode) {
  if (host_topology().cores.size() < 2) GTEST_SKIP() << "needs two cores";
  std::vector<Core> cores(host_topology().cores.begin(), host_topology().cores.begin() + 2);
  cores[1].node = cores[0].node + 1;
  std::thread([&] {
    bind_to(cores);
    become_thread_rank(2);
    EXPECT_EQ(nodes_of_rank(), 2);
    parallel_for(2, [&](int part) {
      cpu_set_t allowed;
      ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
      EXPECT_EQ(CPU_ISSET(cores[0].cpus[0], &allowed) != 0, part == 0);
      EXPECT_TRUE(CPU_ISSET(cores[1].cpus[0], &allowed));
    });
  }).join();
}

TEST(Parallel, RunsEachPartOnceAndPassesOnAFailure) {
  for (const int threads : {1, 2, 5}) {
    set_num_threads(threads);
    for (int parts = 0; parts < 8; ++parts) {
      std::vector<std::atomic<int>> runs(parts);
      parallel_for(parts, [&](int part) { ++runs[part]; });
      for (const auto& count : runs) EXPECT_EQ(count, 1);
    }
    EXPECT_THROW(parallel_for(3,
                              [](int part) {
                                if (part == 2) throw Error("failed");
                              }),
                 Error);
  }
}

}  // namespace
}  // namespace plait
