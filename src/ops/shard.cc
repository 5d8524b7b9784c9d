#include "core/arithmetic.h"
#include "core/fail.h"
#include "kernels/reorder.h"
#include "plait/sharding.h"

namespace plait {

std::pair<int64_t, int64_t> shard_range(int64_t extent, int rank, int size, int64_t align) {
  if (rank < 0 || rank >= size) fail("shard: there is no rank {} among {}", rank, size);
  if (extent < 0 || extent >> 60 != 0) fail("shard: cannot divide {} things", extent);
  if (align < 1 || align >> 60 != 0) fail("shard: cannot align to {}", align);
  const Range units = split(ceil_div(extent, align), size, rank);
  return {std::min(units.begin * align, extent), std::min(units.end * align, extent)};
}

Tensor shard(const TensorView& weight, ShardBy by, int rank, int size,
             const ShardOptions& options) {
  if (weight.shape.empty()) fail("shard: the weight is a scalar");
  const int axis = std::max(weight.shape.size() - (by == ShardBy::rows ? 2 : 1), 0);
  const int halves = options.gated && by == ShardBy::rows ? 2 : 1;
  if (weight.shape[axis] % halves != 0) {
    fail("shard: a gated weight has an even number of rows, not {}", weight.shape[axis]);
  }
  const int64_t extent = weight.shape[axis] / halves;
  const auto [begin, end] = shard_range(extent, rank, size, options.align);
  Dims shape = weight.shape;
  shape[axis] = halves * (end - begin);
  Tensor part = empty(shape, weight.dtype, weight.device);
  for (int half = 0; half < halves; ++half) {
    kernels::reorder(weight.slice(axis, half * extent + begin, half * extent + end),
                     part.slice(axis, half * (end - begin), (half + 1) * (end - begin)));
  }
  return part;
}

}  // namespace plait
