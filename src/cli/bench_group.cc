#include <charconv>

#include "cli/bench.h"
#include "cli/output.h"
#include "core/fail.h"
#include "plait/kernels.h"
#include "plait/launch.h"
#include "plait/threads.h"
#include "schedule/goal.h"
#include "tools/group_bench.h"

namespace plait::cli {
namespace {

// "64", "8K", "4M" or "1G".
int64_t parse_bytes(const std::string& text, int64_t otherwise) {
  if (text.empty()) return otherwise;
  int32_t number = 0;
  const char* end = text.data() + text.size();
  const char* rest = std::from_chars(text.data(), end, number).ptr;
  const size_t unit =
      rest == end ? 0 : std::string_view("BKMG").find(static_cast<char>(std::toupper(*rest)));
  if (number < 1 || end - rest > 1 || unit == std::string_view::npos) {
    fail("bench: '{}' is not a size such as 64, 8K, 4M or 1G", text);
  }
  return int64_t{number} << (10 * unit);
}

bool bench_transfers(const Group& group, const BenchArguments& given, const Table& table) {
  const bool is_send_recv = given.operation == kSendRecv;
  const CollectiveTrial trial{
      .operation = is_send_recv ? Operation::custom : parse_operation(given.operation),
      .dtype = parse_dtype(given.dtype),
      .op = given.op.empty() ? ReduceOp::sum : parse_reduce_op(given.op),
      .algorithm = given.algorithm,
      .in_place = given.in_place,
      .shared = given.shared};
  const int64_t least = parse_bytes(given.min_bytes, 64);
  const int64_t most = trial.operation == Operation::barrier
                           ? least
                           : parse_bytes(given.max_bytes, std::max<int64_t>(least, 64 << 20));
  if (least > most) fail("bench: --min-bytes is {} but --max-bytes is {}", least, most);
  table.note(fmt::format("{} of {} on {} ranks; bandwidths are in GB/s", given.operation,
                         name_of(trial.dtype), group.size()));
  table.row({"bytes", "count", "us", "spread %", "algbw", "busbw", "wrong", "algorithm"});
  bool is_right = true;
  for (int64_t size = least; size <= most; size *= 4) {
    const auto [count, timing, wrong, algorithm] =
        (is_send_recv ? try_send_recv : try_collective)(group, trial, size);
    const int64_t bytes = count * size_of(trial.dtype);
    const double rate = static_cast<double>(bytes) / timing.median / 1e9;
    const double bus_rate = is_send_recv ? rate : rate * bus_factor(trial.operation, group.size());
    table.row({std::to_string(bytes), std::to_string(count), fixed(timing.median * 1e6, 2),
               fixed(timing.spread * 100, 0), fixed(rate, 2), fixed(bus_rate, 2),
               std::to_string(wrong), algorithm});
    is_right &= wrong == 0;
  }
  return is_right;
}

bool bench_layer(const Group& group, const BenchArguments& given, const Table& table) {
  const Operation operation = parse_operation(given.operation);
  const DType dtype = parse_dtype(given.dtype);
  const std::string kind = given.weights_or_default();
  const WeightChoice choice(kind);
  const int64_t experts = is_expert_layer(operation) ? kTrialExperts : 1;
  const auto all_m = given_or(given.m, {1, 16, 512});
  const auto all_n = given_or(given.n, {4096 / experts});
  const auto all_k = given_or(given.k, {2048});
  table.note(fmt::format("{} of {} on {} weights; {} ranks of {} thread(s), {}", name_of(operation),
                         name_of(dtype), kind, group.size(), num_threads(), instruction_set()));
  // The ranks share the memory's bandwidth, so all measure it at once.
  group.barrier();
  LimitMeter meter(num_threads());
  table.note(
      fmt::format("Sizes are each rank's. A rank can do {:.0f} GFLOP/s and read {:.0f} GB/s.",
                  meter.best().float_operations / 1e9, meter.best().read_bytes / 1e9));
  table.row({"m", "n", "k", "us", "spread %", "GFLOP/s", "% of limit", "check", "algorithm"});
  bool all_are_right = true;
  for (const int64_t n : all_n) {
    for (const int64_t k : all_k) {
      ColdWeights weights(choice, experts > 1 ? Dims{experts, n, k} : Dims{n, k});
      for (const int64_t m : all_m) {
        const auto [rows, timing, is_right, algorithm] =
            try_layer(group, {operation, dtype, given.algorithm}, weights, m);
        meter.sample();
        const Demand demand = weights.demand_of(rows, dtype, experts);
        const double limit = meter.least_seconds(demand);
        table.row({std::to_string(rows), std::to_string(n), std::to_string(k),
                   fixed(timing.median * 1e6, 1), fixed(timing.spread * 100, 0),
                   fixed(demand.operations * group.size() / timing.median / 1e9, 1),
                   fixed(limit / timing.median * 100, 0), is_right ? "ok" : "WRONG", algorithm});
        all_are_right &= is_right;
      }
    }
  }
  return all_are_right;
}

}  // namespace

int bench_on_group(const BenchArguments& given) {
  const Group group = init();
  if (given.threads != 0) set_num_threads(given.threads);
  const Table table(given.csv, /*is_shown=*/group.rank() == 0);
  const bool is_layer = given.operation != kSendRecv && is_fused(parse_operation(given.operation));
  return (is_layer ? bench_layer : bench_transfers)(group, given, table) ? 0 : 1;
}

}  // namespace plait::cli
