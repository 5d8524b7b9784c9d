#include "kernels/small_product.h"

#include "kernels/tiling.h"
#include "kernels/transpose.h"
#include "plait/threads.h"

namespace plait::kernels {
namespace {

// Of a weight that stays in the L1 cache.
constexpr int64_t kMostElements = 64 * 64;

Problem problem_of(const Product& product) {
  return {product.weights, product.x_dtype, product.blocks.front().rows, product.columns.size()};
}

bool is_small(const Product& product) {
  const Weights& w = *product.weights;
  // It must have one segment, as a longer or wider one might not.
  if (w.depth > kSegmentDepth || w.columns > kSegmentDepth || w.depth * w.columns > kMostElements) {
    return false;
  }
  return !w.packed && w.format.kind == WeightKind::float32 && !w.gated && !w.has_expert_axis &&
         w.columns >= kLeastSmallColumns && product.columns.size() == w.columns &&
         product.x_dtype == DType::float32 && product.tiling == nullptr &&
         product.epilogue.has_no_terms() && product.epilogue.out_dtype == DType::float32 &&
         product.blocks.size() == 1 && product.blocks.front().destination.residual == nullptr &&
         (w.column_stride == 4 || w.depth_stride == 4) && !wants_dots(problem_of(product));
}

}  // namespace

bool are_small(std::span<const Product> products) {
  double cost = 0;
  for (const Product& product : products) {
    if (!is_small(product)) return false;
    cost += cost_of(problem_of(product));
  }
  return threads_for(cost, 2) == 1 || num_threads() == 1;
}

void multiply_small(const Product& product) {
  const Weights& w = *product.weights;
  const RowBlock& block = product.blocks.front();
  SmallMatrices matrices{.a = static_cast<const float*>(block.x),
                         .a_stride = block.x_stride,
                         .b = reinterpret_cast<const float*>(w.data),
                         .b_stride = w.depth_stride / 4,
                         .out = static_cast<float*>(block.destination.out),
                         .out_stride = block.destination.out_stride,
                         .rows = block.rows,
                         .columns = w.columns,
                         .depth = w.depth};
  alignas(kCacheLine) float turned[kMostElements];
  if (w.column_stride != 4) {
    transpose({w.data, w.column_stride, reinterpret_cast<std::byte*>(turned), 4 * w.columns,
               w.columns, w.depth},
              4);
    matrices.b = turned;
    matrices.b_stride = w.columns;
  }
  multiply_small(matrices);
}

}  // namespace plait::kernels
