// Sorting tokens by expert, and back.

#include <cstring>
#include <numeric>
#include <vector>

#include "core/device.h"
#include "core/fail.h"
#include "kernels/row_math.h"
#include "ops/array_forms.h"
#include "ops/over_rows.h"
#include "plait/sharding.h"

namespace plait {
namespace {

// An array [T] or [T, k] of indices, checked against their limit.
class Indices {
 public:
  Indices(std::string_view operation, std::string_view argument, const TensorView& given,
          int64_t limit) {
    check_on_cpu(operation, argument, given);
    if ((given.dtype != DType::int32 && given.dtype != DType::int64) || given.shape.empty() ||
        given.shape.size() > 2) {
      fail("{}: {} must be int32 or int64, [T] or [T, k], not {} {}", operation, argument,
           name_of(given.dtype), to_string(given.shape));
    }
    view_ = as_dense(given, scratch_);
    for (int64_t i = 0; i < tokens() * per_token(); ++i) {
      if ((*this)[i] < 0 || (*this)[i] >= limit) {
        fail("{}: token {} has {} in {}, which is not from 0 to {}", operation, i / per_token(),
             (*this)[i], argument, limit - 1);
      }
    }
  }

  int64_t tokens() const { return view_.shape[0]; }
  int64_t per_token() const { return view_.shape.size() == 2 ? view_.shape[1] : 1; }
  int64_t operator[](int64_t i) const {
    return view_.dtype == DType::int32 ? view_.as<int32_t>()[i] : view_.as<int64_t>()[i];
  }

 private:
  Scratch scratch_;
  TensorView view_;
};

}  // namespace

SortedTokens sort_by_expert(const TensorView& x, const TensorView& choices, int64_t experts) {
  constexpr int64_t kMaxExperts = 1 << 24;
  check_on_cpu("sort_by_expert", "x", x);
  if (experts < 1 || experts > kMaxExperts) {
    fail("sort_by_expert: experts must be from 1 to {}, not {}", kMaxExperts, experts);
  }
  const Indices chosen("sort_by_expert", "choices", choices, experts);
  if (x.shape.size() != 2 || x.shape[0] != chosen.tokens()) {
    fail("sort_by_expert: x has shape {}, but needs a row for each of {} tokens",
         to_string(x.shape), chosen.tokens());
  }
  const int64_t total = choices.size();
  SortedTokens sorted{empty({total, x.shape[1]}, x.dtype), empty({experts}, DType::int64),
                      empty(choices.shape, DType::int64)};
  auto* counts = sorted.counts.as<int64_t>();
  auto* positions = sorted.positions.as<int64_t>();
  std::fill_n(counts, experts, 0);
  for (int64_t i = 0; i < total; ++i) positions[i] = counts[chosen[i]]++;
  Scratch starts_memory;
  auto* starts = reinterpret_cast<int64_t*>(starts_memory.reserve(experts * 8));
  std::exclusive_scan(counts, counts + experts, starts, int64_t{0});
  for (int64_t i = 0; i < total; ++i) positions[i] += starts[chosen[i]];

  Scratch copy;
  const auto [rows, stride] = as_rows(x, copy);
  const int64_t size = size_of(x.dtype);
  const int64_t bytes = x.shape[1] * size;
  over_rows(total, x.shape[1], [&, rows = rows, stride = stride](Range some) {
    for (int64_t i = some.begin; i < some.end && bytes > 0; ++i) {
      std::memcpy(sorted.rows.as<std::byte>() + positions[i] * bytes,
                  static_cast<const std::byte*>(rows) + i / chosen.per_token() * stride * size,
                  bytes);
    }
  });
  return sorted;
}

Tensor unsort(const TensorView& rows, const TensorView& positions,
              const std::optional<TensorView>& weights) {
  check_on_cpu("unsort", "rows", rows);
  check_float("unsort", "rows", rows.dtype);
  if (rows.shape.size() != 2) {
    fail("unsort: rows must have two axes, not shape {}", to_string(rows.shape));
  }
  const Indices places("unsort", "positions", positions, rows.shape[0]);
  if (weights && weights->shape != positions.shape) {
    fail("unsort: weights has shape {} but positions has {}", to_string(weights->shape),
         to_string(positions.shape));
  }
  Scratch weights_copy;
  Scratch rows_copy;
  const float* factors = weights ? as_floats("unsort", "weights", *weights, weights_copy) : nullptr;
  const auto source = as_rows(rows, rows_copy);
  const int64_t size = size_of(rows.dtype);
  const int64_t columns = rows.shape[1];
  Tensor result = empty({places.tokens(), columns}, rows.dtype);
  over_rows(places.tokens(), columns * places.per_token(), [&](Range tokens) {
    std::vector<kernels::WeightedRow> terms(places.per_token());
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      for (int64_t j = 0, i = token * places.per_token(); j < places.per_token(); ++j, ++i) {
        terms[j] = {static_cast<const std::byte*>(source.data) + places[i] * source.stride * size,
                    factors != nullptr ? factors[i] : 1};
      }
      kernels::weighted_sum(terms, result.as<std::byte>() + token * columns * size, rows.dtype,
                            columns);
    }
  });
  return result;
}

}  // namespace plait
