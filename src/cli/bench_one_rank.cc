#include <fmt/core.h>

#include "cli/bench.h"
#include "cli/output.h"
#include "core/names.h"
#include "plait/kernels.h"
#include "plait/threads.h"
#include "tools/one_rank_trial.h"

namespace plait::cli {
namespace {

struct Sweep {
  OneRankTrials::Outcome (OneRankTrials::*trial)(const OneRankTrials::Sizes&);
  std::vector<int64_t> m, n, k;  // the defaults
};

}  // namespace

int bench_on_one_rank(const BenchArguments& given) {
  const Sweep sweeps[] = {{&OneRankTrials::linear, {1, 4, 16, 64, 512}, {4096}, {4096}},
                          {&OneRankTrials::grouped_linear, {16, 64, 256, 1024}, {1024}, {2048}},
                          {&OneRankTrials::matmul, {16, 128, 1024}, {1024}, {1024}},
                          {&OneRankTrials::grouped_matmul, {256, 1024}, {512}, {512}},
                          {&OneRankTrials::addr, {64, 1024, 8192}, {4096}, {1}}};
  const Sweep& sweep = sweeps[index_of_name("operation", given.operation, kOneRankOperations)];
  const std::vector<int64_t> all_m = given_or(given.m, sweep.m);
  const std::vector<int64_t> all_n = given_or(given.n, sweep.n);
  const std::vector<int64_t> all_k = given_or(given.k, sweep.k);
  const DType dtype = parse_dtype(given.dtype);
  if (given.threads != 0) set_num_threads(given.threads);
  OneRankTrials trials(dtype, WeightChoice(given.weights_or_default()));

  const Table table(given.csv);
  table.note(fmt::format("{} of {}; {} thread(s), {}", given.operation, name_of(dtype),
                         num_threads(), instruction_set()));
  table.row({"m", "n", "k", "us", "spread %", given.operation == "addr" ? "GB/s" : "GOP/s",
             "% of limit", "check"});
  bool all_are_right = true;
  for (const int64_t n : all_n) {
    for (const int64_t k : all_k) {
      for (const int64_t m : all_m) {
        const auto [timing, work, least_seconds, is_right] = (trials.*sweep.trial)({m, n, k});
        table.row({std::to_string(m), std::to_string(n), std::to_string(k),
                   fixed(timing.median * 1e6, 3), fixed(timing.spread * 100, 0),
                   fixed(work / timing.median / 1e9, 1),
                   fixed(least_seconds / timing.median * 100, 1), is_right ? "ok" : "WRONG"});
        all_are_right &= is_right;
      }
    }
  }
  return all_are_right ? 0 : 1;
}

}  // namespace plait::cli
