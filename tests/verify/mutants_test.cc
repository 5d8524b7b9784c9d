#include <gtest/gtest.h>

#include <array>

#include "plait/formats.h"
#include "plait/launch.h"
#include "plait/msccl.h"
#include "verify/mutator.h"
#include "verify/oracle.h"

namespace plait {
namespace {

TEST(Mutants, TheVerifierAgreesWithBruteForce) {
  constexpr int kMutants = 10'000;
  std::array<int, 5> refused{};
  int passed = 0;
  for (int seed = 0; seed < kMutants; ++seed) {
    std::mt19937 random(seed);
    const Schedule mutant = make_mutant(random);
    const Report report = verify(mutant);
    const std::set<FindingKind> faults = oracle::Oracle(mutant, random).run();
    const auto context = [&] { return describe(report) + "\n" + to_json(mutant); };
    ASSERT_EQ(report.ok(), faults.empty()) << "seed " << seed << "\n" << context();
    passed += report.ok() ? 1 : 0;
    if (!report.ok()) ++refused[static_cast<size_t>(report.findings.front().kind)];
    // A run that cannot start or cannot end shows no further faults.
    for (const Finding& finding : report.findings) {
      const bool is_hidden =
          faults.contains(FindingKind::malformed) ||
          (faults.contains(FindingKind::deadlock) && finding.kind == FindingKind::malformed);
      ASSERT_TRUE(is_hidden || faults.contains(finding.kind)) << "seed " << seed << "\n"
                                                              << context();
    }
  }
  RecordProperty("sound", passed);
  EXPECT_GT(passed, 500);
  for (size_t kind = 0; kind < refused.size(); ++kind) {
    RecordProperty(std::string(name_of(static_cast<FindingKind>(kind))), refused[kind]);
    EXPECT_GT(refused[kind], 20) << name_of(static_cast<FindingKind>(kind));
  }
}

// Only a proof can be run, and only `prove` makes one.
static_assert(!std::is_constructible_v<ProvedSchedule, Schedule>);
static_assert(!std::is_default_constructible_v<ProvedSchedule>);
static_assert(
    !std::is_invocable_v<decltype(&Group::run), Group, Schedule, TensorView, CollectiveOptions>);
static_assert(std::is_invocable_v<decltype(&Group::run), Group, ProvedSchedule, TensorView,
                                  CollectiveOptions>);

// With one number in each chunk, as in the oracle.
void run_and_compare(const Group& group, const ProvedSchedule& proof) {
  const Schedule& schedule = proof.schedule();
  const int rank = group.rank();
  std::vector<int64_t> x(schedule.input(schedule.goal.root).count);
  for (int i = 0; i < std::ssize(x); ++i) {
    x[i] = first_value(rank, position_of(schedule, {rank, Buffer::input, i}));
  }
  const std::optional<Tensor> result = group.run(proof, {x.data(), {std::ssize(x)}});
  if (!result) {
    EXPECT_TRUE(is_rooted(schedule.goal.operation) && rank != schedule.goal.root);
    return;
  }
  std::vector<uint64_t> wanted(schedule.output(rank).count);
  for (int i = 0; i < std::ssize(wanted); ++i) wanted[i] = oracle::expected(schedule, rank, i);
  EXPECT_EQ(std::vector(result->as<uint64_t>(), result->as<uint64_t>() + result->size()), wanted)
      << "rank " << rank << " of\n"
      << to_json(schedule);
}

// These are orders of tasks that no built-in algorithm has.
TEST(Mutants, ThoseThatAreSoundRunAndCanBeExported) {
  std::map<int, std::vector<ProvedSchedule>> by_ranks;
  for (int seed = 0; seed < 10'000; ++seed) {
    std::mt19937 random(seed);
    const Schedule mutant = make_mutant(random);
    const Goal& goal = mutant.goal;
    if (is_fused(goal.operation) || !verify(mutant).ok()) continue;
    EXPECT_NO_THROW(to_msccl_xml(mutant)) << to_json(mutant);
    // A call in place works in a copy, which peers cannot reach.
    if (!goal.in_place || !goal.shared_arrays) by_ranks[goal.ranks].push_back(prove(mutant));
  }
  ASSERT_EQ(by_ranks.size(), 3U);
  for (const auto& [ranks, proofs] : by_ranks) {
    EXPECT_GT(proofs.size(), 100U);
    spawn(ranks, [&proofs = proofs](const Group& group) {
      for (const ProvedSchedule& proof : proofs) run_and_compare(group, proof);
    });
  }
}

}  // namespace
}  // namespace plait
