#pragma once

#include <span>

#include "plait/group.h"

// Collectives in the forms that torch.distributed has. There a tensor's shape does not count, only
// its elements in row-major order, and the ranks' parts may be a list of tensors.

namespace plait {

using TensorList = std::span<const TensorView>;

// all_gather, gather, reduce_scatter or all_to_all, from x into options.out. all_to_all's counts
// are rows of x and of out; without them, the rows must divide among the ranks.
void flat_collective(const Group& group, Operation operation, const TensorView& x, int root,
                     CollectiveOptions options);

// Those, or scatter. A side that has every rank's part lists a tensor for each, of any size, and
// the other lists one. Off the root, the root's list is ignored.
void list_collective(const Group& group, Operation operation, TensorList x, TensorList out,
                     int root, ReduceOp op);

}  // namespace plait
