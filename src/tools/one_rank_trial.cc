#include "tools/one_rank_trial.h"

#include <cstring>

#include "ops/array_forms.h"
#include "plait/addr.h"
#include "plait/matmul.h"
#include "plait/threads.h"

namespace plait {
namespace {

using Outcome = OneRankTrials::Outcome;

constexpr double kSeconds = 0.3;
constexpr int64_t kExperts = 16;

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

// A matrix that meets no row need not be read.
int64_t count_used(const std::vector<int64_t>& ends) {
  int64_t used = 0;
  for (int64_t i = 0, begin = 0; i < std::ssize(ends); begin = ends[i++]) {
    used += ends[i] > begin ? 1 : 0;
  }
  return used;
}

}  // namespace

OneRankTrials::OneRankTrials(DType dtype, const WeightChoice& weights)
    : dtype_(dtype), choice_(weights), meter_(num_threads()) {}

Outcome OneRankTrials::linear(const Sizes& sizes) {
  return try_layer(sizes, {sizes.n, sizes.k}, {sizes.m});
}

Outcome OneRankTrials::grouped_linear(const Sizes& sizes) {
  return try_layer(sizes, {kExperts, sizes.n, sizes.k}, uneven_ends(sizes.m));
}

Outcome OneRankTrials::matmul(const Sizes& sizes) { return try_pairs(sizes, {sizes.m}); }

Outcome OneRankTrials::grouped_matmul(const Sizes& sizes) {
  return try_pairs(sizes, uneven_ends(sizes.m));
}

Outcome OneRankTrials::addr(const Sizes& sizes) {
  const Tensor x = random_array({sizes.m, sizes.n}, dtype_, 1);
  const Tensor u = random_array({sizes.m}, dtype_, 2);
  const Tensor v = random_array({sizes.n}, dtype_, 3);
  // The last row is also computed alone and one element at a time, which takes no vector loop.
  const TensorView last = x.slice(0, sizes.m - 1, sizes.m);
  const Tensor expected = empty(last.shape, dtype_);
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

Outcome OneRankTrials::time_product(const Demand& demand, FunctionRef<void()> run) {
  meter_.sample();
  const Timing timing = time_of(run);
  meter_.sample();
  return {timing, demand.operations, meter_.least_seconds(demand)};
}

Outcome OneRankTrials::try_layer(const Sizes& sizes, const Dims& shape,
                                 const std::vector<int64_t>& ends) {
  if (!weights_ || weights_->values().shape != shape) weights_.emplace(choice_, shape);
  const Tensor x = random_array({sizes.m, sizes.k}, dtype_, 2);
  const Tensor out = empty({sizes.m, sizes.n}, dtype_ == DType::int8 ? DType::float32 : dtype_);
  const LinearOptions options = options_for(x, out);
  Outcome outcome = time_product(weights_->demand_of(sizes.m, dtype_, count_used(ends)), [&] {
    shape.size() == 3 ? plait::grouped_linear(x, weights_->next(), {.ends = ends}, options)
                      : plait::linear(x, weights_->next(), options);
  });
  for (int64_t expert = 0, begin = 0; expert < std::ssize(ends); begin = ends[expert++]) {
    outcome.is_right &=
        is_product(out.slice(0, begin, ends[expert]), x.slice(0, begin, ends[expert]),
                   matrix_of(weights_->values(), expert), weights_->quantises_x());
  }
  return outcome;
}

// Every call has the same operands, which stay in the caches if they fit.
Outcome OneRankTrials::try_pairs(const Sizes& sizes, const std::vector<int64_t>& ends) {
  const Tensor left = random_array({sizes.m, sizes.k}, dtype_, 1);
  const Tensor right = random_array({std::ssize(ends), sizes.k, sizes.n}, dtype_, 2);
  const bool is_integer = dtype_ == DType::int8;
  const Tensor results = empty({sizes.m, sizes.n}, is_integer ? DType::int32 : dtype_);
  std::vector<TensorView> a, b, out;
  for (int64_t i = 0, begin = 0; i < std::ssize(ends); begin = ends[i++]) {
    a.push_back(left.slice(0, begin, ends[i]));
    b.push_back(matrix_of(right, i));
    out.push_back(results.slice(0, begin, ends[i]));
  }
  const int64_t b_bytes = count_used(ends) * b[0].bytes();
  const Demand demand{
      .operations = 2.0 * static_cast<double>(sizes.m) * static_cast<double>(b[0].size()),
      .rate = is_integer ? &Limits::int8_operations : &Limits::float_operations,
      .x_bytes = left.bytes(),
      .weight_bytes = b_bytes,
      .weight_footprint = b_bytes};
  const MatmulOptions options{.out = out[0]};
  Outcome outcome = time_product(demand, [&] {
    if (ends.size() == 1) {
      plait::matmul(a[0], b[0], options);
    } else {
      plait::grouped_matmul(a, b, {.out = out});
    }
  });
  for (size_t i = 0; i < a.size(); ++i) {
    outcome.is_right &= is_product(out[i], a[i], transposed(b[i]));
  }
  return outcome;
}

}  // namespace plait
