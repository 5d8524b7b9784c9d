#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "plait/operation.h"
#include "plait/tensor.h"

namespace plait {

// A collective refuses an option that it has no use for. Counts and displacements are in rows.
struct CollectiveOptions {
  ReduceOp op = ReduceOp::sum;
  std::optional<DType> out_dtype;  // the default is out's, or else x's
  // May overlap x in any way.
  std::optional<TensorView> out;
  // Empty leaves the choice to the planner. A named algorithm keeps its own order of summation.
  std::string_view algorithm;

  // For reduce_scatter, scatter, all_gather and gather: every rank's rows, the same on all ranks.
  std::span<const int64_t> counts;
  // The row at which each part starts in the larger of x and out. They are this rank's own.
  std::span<const int64_t> displacements;

  // For all_to_all: this rank's own, or in `send_counts` the matrix [source][destination].
  std::span<const int64_t> send_counts;
  std::span<const int64_t> recv_counts;
  std::span<const int64_t> send_displacements;
  std::span<const int64_t> recv_displacements;
};

// One entry of batch_send_recv.
struct Transfer {
  enum Kind : uint8_t { send, recv };

  Kind kind = send;
  TensorView array;
  int peer = 0;
};

}  // namespace plait
