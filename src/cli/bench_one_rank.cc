#include <fmt/core.h>

#include <cstring>
#include <map>

#include "cli/bench.h"
#include "core/arithmetic.h"
#include "core/fail.h"
#include "core/names.h"
#include "plait/kernels.h"
#include "plait/matmul.h"
#include "plait/threads.h"
#include "tools/limits.h"
#include "tools/workload.h"

namespace plait::cli {
namespace {

constexpr double kSeconds = 0.3;
constexpr int64_t kExperts = 16;

struct Sizes {
  double operations() const { return 2.0 * static_cast<double>(m) * static_cast<double>(n * k); }

  int64_t m, n, k;
};

struct Result {
  Timing timing;
  double work;  // operations, or bytes
  double limit_seconds;
  bool is_right;
};

Timing time_of(FunctionRef<void()> run) {
  return time_in_turn(1, kSeconds, [&](int) { run(); }).front();
}

// Shares that fall as 1/1, 1/2, 1/3 and so on, like the loads of a router.
std::vector<int64_t> uneven_ends(int64_t rows) {
  std::vector<double> totals{1};
  while (totals.size() < kExperts) {
    totals.push_back(totals.back() + 1 / static_cast<double>(totals.size() + 1));
  }
  std::vector<int64_t> ends;
  ends.reserve(kExperts);
  for (const double total : totals) {
    ends.push_back(static_cast<int64_t>(total / totals.back() * static_cast<double>(rows)));
  }
  return ends;
}

TensorView matrix_of(const TensorView& stack, int64_t index) {
  return {stack.slice(0, index, index + 1).data, stack.dtype, {stack.shape[1], stack.shape[2]}};
}

TensorView transposed(const TensorView& m) {
  return {m.data, m.dtype, {m.shape[1], m.shape[0]}, {m.strides[1], m.strides[0]}};
}

class Bench {
 public:
  explicit Bench(const BenchArguments& arguments)
      : dtype(arguments.dtype.empty() ? DType::float32 : parse_dtype(arguments.dtype)),
        choice_(arguments.weights.empty() ? "bf16" : arguments.weights),
        limits_(measure_limits(num_threads())) {}

  Result linear(const Sizes& sizes) { return layer(sizes, {sizes.n, sizes.k}, {sizes.m}); }
  Result grouped_linear(const Sizes& sizes) {
    return layer(sizes, {kExperts, sizes.n, sizes.k}, uneven_ends(sizes.m));
  }
  Result matmul(const Sizes& sizes) { return pairs(sizes, {sizes.m}); }
  Result grouped_matmul(const Sizes& sizes) { return pairs(sizes, uneven_ends(sizes.m)); }

  Result addr(const Sizes& sizes) {
    const Tensor x = random_array({sizes.m, sizes.n}, dtype, 1);
    const Tensor u = random_array({sizes.m}, dtype, 2);
    const Tensor v = random_array({sizes.n}, dtype, 3);
    // The last row is also computed alone and one element at a time, which takes no vector loop.
    const TensorView last = x.slice(0, sizes.m - 1, sizes.m);
    const Tensor expected = empty(last.shape, dtype);
    for (int64_t j = 0; j < sizes.n; ++j) {
      plait::addr(last.slice(1, j, j + 1), u.slice(0, sizes.m - 1, sizes.m), v.slice(0, j, j + 1),
                  {.out = expected.slice(1, j, j + 1)});
    }
    const auto run = [&] { plait::addr(x, u, v, {.out = x}); };
    run();
    const bool is_right = std::memcmp(last.data, expected.data, last.bytes()) == 0;
    const auto bytes = static_cast<double>(x.bytes());
    return {time_of(run), bytes, bytes / measure_scaling_rate(num_threads(), x.bytes()), is_right};
  }

  const DType dtype;

 private:
  Result layer(const Sizes& sizes, const Dims& shape, const std::vector<int64_t>& ends) {
    if (!weights_ || weights_->values().shape != shape) weights_.emplace(choice_, shape);
    const Tensor x = random_array({sizes.m, sizes.k}, dtype, 2);
    const Tensor out = empty({sizes.m, sizes.n}, dtype == DType::int8 ? DType::float32 : dtype);
    const LinearOptions options = options_for(x, out);
    const bool has_experts = shape.size() == 3;
    Result result{time_of([&] {
                    has_experts
                        ? plait::grouped_linear(x, weights_->next(), {.ends = ends}, options)
                        : plait::linear(x, weights_->next(), options);
                  }),
                  sizes.operations(), 0, true};
    const WeightView w = weights_->next();
    const PackedWeight packed = w.packed != nullptr ? *w.packed : pack(w.plain);
    for (int64_t expert = 0, begin = 0; expert < std::ssize(ends); begin = ends[expert++]) {
      const TensorView& all = weights_->values();
      result.limit_seconds += limits_.seconds_for(ends[expert] - begin, dtype, packed);
      result.is_right &=
          is_product(out.slice(0, begin, ends[expert]), x.slice(0, begin, ends[expert]),
                     has_experts ? matrix_of(all, expert) : all, packed.activations().has_value());
    }
    return result;
  }

  // The operands stay in the caches if they fit, so arithmetic is the only limit.
  Result pairs(const Sizes& sizes, const std::vector<int64_t>& ends) const {
    const Tensor left = random_array({sizes.m, sizes.k}, dtype, 1);
    const Tensor right = random_array({std::ssize(ends), sizes.k, sizes.n}, dtype, 2);
    const Tensor results = empty({sizes.m, sizes.n}, dtype == DType::int8 ? DType::int32 : dtype);
    std::vector<TensorView> a, b, out;
    for (int64_t i = 0, begin = 0; i < std::ssize(ends); begin = ends[i++]) {
      a.push_back(left.slice(0, begin, ends[i]));
      b.push_back(matrix_of(right, i));
      out.push_back(results.slice(0, begin, ends[i]));
    }
    const MatmulOptions options{.out = out[0]};
    Result result{ends.size() == 1 ? time_of([&] { plait::matmul(a[0], b[0], options); })
                                   : time_of([&] { plait::grouped_matmul(a, b, {.out = out}); }),
                  sizes.operations(),
                  sizes.operations() / limits_.operations_for(dtype, WeightKind::int8, false),
                  true};
    for (size_t i = 0; i < a.size(); ++i)
      result.is_right &= is_product(out[i], a[i], transposed(b[i]));
    return result;
  }

  WeightChoice choice_;
  Limits limits_;
  std::optional<ColdWeights> weights_;
};

struct Operation {
  Result (Bench::*run)(const Sizes&);
  std::vector<int64_t> m, n, k;  // the defaults
};

}  // namespace

int bench_on_one_rank(const BenchArguments& arguments) {
  const Operation operations[] = {{&Bench::linear, {1, 4, 16, 64, 512}, {4096}, {4096}},
                                  {&Bench::grouped_linear, {16, 64, 256, 1024}, {1024}, {2048}},
                                  {&Bench::matmul, {16, 128, 1024}, {1024}, {1024}},
                                  {&Bench::grouped_matmul, {256, 1024}, {512}, {512}},
                                  {&Bench::addr, {64, 1024, 8192}, {4096}, {1}}};
  const Operation& operation =
      operations[index_of_name("operation", arguments.operation, kOneRankOperations)];
  const bool is_addr = operation.run == &Bench::addr;
  if (!arguments.weights.empty() && !arguments.operation.ends_with("linear")) {
    fail("bench: --weights is for linear and grouped_linear; {} takes --dtype",
         arguments.operation);
  }
  if (is_addr && !arguments.k.empty()) fail("bench: addr takes m and n, but no k");
  const std::vector<int64_t> all_m = given_or(arguments.m, operation.m);
  const std::vector<int64_t> all_n = given_or(arguments.n, operation.n);
  const std::vector<int64_t> all_k = given_or(arguments.k, operation.k);
  if (arguments.threads != 0) set_num_threads(arguments.threads);
  Bench bench(arguments);

  if (arguments.csv) {
    fmt::print("m,n,k,microseconds,spread,{},share_of_limit,right\n",
               is_addr ? "gb_per_s" : "gop_per_s");
  } else {
    fmt::print("{}, {}, {}, {} thread(s)\n", arguments.operation, name_of(bench.dtype),
               instruction_set(), num_threads());
    fmt::print("{:>7}{:>7}{:>7}{:>13}{:>8}{:>9}{:>10}{:>7}\n", "m", "n", "k", "us", "spread",
               is_addr ? "GB/s" : "GOP/s", "of limit", "check");
  }
  bool all_are_right = true;
  for (const int64_t n : all_n) {
    for (const int64_t k : all_k) {
      for (const int64_t m : all_m) {
        const auto [timing, work, limit, is_right] = (bench.*operation.run)({m, n, k});
        all_are_right &= is_right;
        if (arguments.csv) {
          fmt::print("{},{},{},{:.3f},{:.3f},{:.2f},{:.3f},{:d}\n", m, n, k, timing.median * 1e6,
                     timing.spread, work / timing.median / 1e9, limit / timing.median, is_right);
        } else {
          fmt::print("{:>7}{:>7}{:>7}{:>13.2f}{:>7.0f}%{:>9.1f}{:>9.0f}%{:>7}\n", m, n, k,
                     timing.median * 1e6, timing.spread * 100, work / timing.median / 1e9,
                     limit / timing.median * 100, is_right ? "ok" : "WRONG");
        }
        std::fflush(stdout);
      }
    }
  }
  return all_are_right ? 0 : 1;
}

}  // namespace plait::cli
