#include <charconv>

#include "cli/bench.h"
#include "core/fail.h"
#include "plait/kernels.h"
#include "plait/launch.h"
#include "plait/threads.h"
#include "tools/group_bench.h"
#include "tools/limits.h"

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

// Only rank 0 prints.
class Table {
 public:
  Table(const Group& group, bool csv) : is_shown_(group.rank() == 0), csv_(csv) {}

  void note(const std::string& text) const {
    if (is_shown_ && !csv_) fmt::print("{}\n", text);
  }
  void row(const std::vector<std::string>& cells) const {
    if (!is_shown_) return;
    for (const std::string& cell : cells) {
      csv_ ? fmt::print("{}{}", &cell == cells.data() ? "" : ",", cell)
           : fmt::print(" {:>10}", cell);
    }
    fmt::print("\n");
    std::fflush(stdout);
  }

 private:
  bool is_shown_;
  bool csv_;
};

std::string fixed(double value, int digits) { return fmt::format("{:.{}f}", value, digits); }

bool bench_collective(const Group& group, const BenchArguments& given, Operation operation,
                      DType dtype) {
  const CollectiveTrial trial{
      operation,       dtype,          given.op.empty() ? ReduceOp::sum : parse_reduce_op(given.op),
      given.algorithm, given.in_place, given.shared};
  const int64_t least = parse_bytes(given.min_bytes, 64);
  const int64_t most = operation == Operation::barrier
                           ? least
                           : parse_bytes(given.max_bytes, std::max<int64_t>(least, 64 << 20));
  if (least > most) fail("bench: --min-bytes is {} but --max-bytes is {}", least, most);
  const Table table(group, given.csv);
  table.note(fmt::format("{} of {} on {} ranks; bandwidths are in GB/s", name_of(operation),
                         name_of(dtype), group.size()));
  table.row({"bytes", "count", "us", "spread %", "algbw", "busbw", "wrong", "algorithm"});
  bool is_right = true;
  for (int64_t size = least; size <= most; size *= 4) {
    const auto [count, timing, wrong, algorithm] = try_collective(group, trial, size);
    const int64_t bytes = count * size_of(dtype);
    const double rate = static_cast<double>(bytes) / timing.median / 1e9;
    table.row({std::to_string(bytes), std::to_string(count), fixed(timing.median * 1e6, 2),
               fixed(timing.spread * 100, 0), fixed(rate, 2),
               fixed(rate * bus_factor(operation, group.size()), 2), std::to_string(wrong),
               algorithm});
    is_right &= wrong == 0;
  }
  return is_right;
}

bool bench_layer(const Group& group, const BenchArguments& given, Operation operation,
                 DType dtype) {
  const std::string kind = given.weights.empty() ? "bf16" : given.weights;
  const WeightChoice choice(kind);
  const int64_t experts = operation >= Operation::dispatch_linear ? kTrialExperts : 1;
  const auto all_m = given_or(given.m, {1, 16, 512});
  const auto all_n = given_or(given.n, {4096 / experts});
  const auto all_k = given_or(given.k, {2048});
  const Table table(group, given.csv);
  table.note(fmt::format("{} of {} on {} weights; {} ranks of {} thread(s), {}", name_of(operation),
                         name_of(dtype), kind, group.size(), num_threads(), instruction_set()));
  // The ranks share the memory's bandwidth, so all measure it at once.
  group.barrier();
  const Limits limits = measure_limits(num_threads());
  table.note(
      fmt::format("Sizes are each rank's. A rank can do {:.0f} GFLOP/s and read {:.0f} GB/s.",
                  limits.float_operations / 1e9, limits.read_bytes / 1e9));
  table.row({"m", "n", "k", "us", "spread %", "GFLOP/s", "% of limit", "check", "algorithm"});
  bool all_are_right = true;
  for (const int64_t n : all_n) {
    for (const int64_t k : all_k) {
      ColdWeights weights(choice, experts > 1 ? Dims{experts, n, k} : Dims{n, k});
      const WeightView w = weights.next();
      const PackedWeight packed = w.packed != nullptr ? *w.packed : pack(w.plain);
      for (const int64_t m : all_m) {
        const auto [rows, timing, is_right, algorithm] =
            try_layer(group, {operation, dtype, given.algorithm}, weights, m);
        const double limit =
            static_cast<double>(experts) * limits.seconds_for(rows / experts, dtype, packed);
        const double operations =
            2.0 * static_cast<double>(rows * n) * static_cast<double>(k * group.size());
        table.row({std::to_string(rows), std::to_string(n), std::to_string(k),
                   fixed(timing.median * 1e6, 1), fixed(timing.spread * 100, 0),
                   fixed(operations / timing.median / 1e9, 1),
                   fixed(limit / timing.median * 100, 0), is_right ? "ok" : "WRONG", algorithm});
        all_are_right &= is_right;
      }
    }
  }
  return all_are_right;
}

}  // namespace

int bench_on_group(const BenchArguments& arguments) {
  const Operation operation = parse_operation(arguments.operation);
  const DType dtype = arguments.dtype.empty() ? DType::float32 : parse_dtype(arguments.dtype);
  const Group group = init();
  if (arguments.threads != 0) set_num_threads(arguments.threads);
  return (is_fused(operation) ? bench_layer : bench_collective)(group, arguments, operation, dtype)
             ? 0
             : 1;
}

}  // namespace plait::cli
