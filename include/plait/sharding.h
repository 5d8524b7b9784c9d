#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "plait/tensor.h"

// What a model needs around the fused layers: cutting weights, and routing tokens to experts.

namespace plait {

// [begin, end) of a rank's share of `extent` things. Shares end on multiples of `align`, such as a
// head's width or a quantisation group, and differ by one such unit at most. Some may be empty.
std::pair<int64_t, int64_t> shard_range(int64_t extent, int rank, int size, int64_t align = 1);

// Of a weight [N, K] or [L, N, K]. Rows are for a layer whose ranks each make some of the result's
// columns; columns for one whose ranks sum.
enum class ShardBy : uint8_t { rows, columns };

struct ShardOptions {
  int64_t align = 1;
  // The rows are a gate's and then an up projection's, and a shard has the same part of each.
  bool gated = false;
};

// A copy of a rank's share. A vector, such as a bias, counts as one column by rows and one row by
// columns.
Tensor shard(const TensorView& weight, ShardBy by, int rank, int size,
             const ShardOptions& options = {});

struct SortedTokens {
  Tensor rows;       // [T * k, K]: by expert, and then as they were
  Tensor counts;     // int64 [experts]
  Tensor positions;  // int64, shaped like the choices: where each one's row went
};

// Repeats each row of x [T, K] for the experts that `choices` ([T] or [T, k], int32 or int64)
// names.
SortedTokens sort_by_expert(const TensorView& x, const TensorView& choices, int64_t experts);

// Row t of the result is the sum over j of weights[t, j] * rows[positions[t, j]], in fp32 and
// rounded once. Without weights, each counts once.
Tensor unsort(const TensorView& rows, const TensorView& positions,
              const std::optional<TensorView>& weights = {});

}  // namespace plait
