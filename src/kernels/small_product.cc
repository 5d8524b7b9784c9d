#include "kernels/small_product.h"

#include "kernels/tiling.h"
#include "kernels/transpose.h"
#include "plait/threads.h"
#include "platform/memory.h"

namespace plait::kernels {
namespace {

// Up to the first of these many weights, the main loop loses by its set-up; up to the second, by
// padding the last panel.
constexpr int64_t kMostWeights = 64 * 64;
constexpr int64_t kMostRaggedWeights = 160 * 160;

Problem problem_of(const Product& product) {
  return {product.weights, product.x_dtype, product.blocks.front().rows, product.columns.size()};
}

bool is_small(const Product& product) {
  const Weights& w = *product.weights;
  if (w.packed || w.format.kind != WeightKind::float32 || w.gated || w.has_expert_axis ||
      w.columns < kLeastSmallColumns || product.columns.size() != w.columns ||
      product.x_dtype != DType::float32 || product.tiling != nullptr ||
      !product.epilogue.has_no_terms() || product.epilogue.out_dtype != DType::float32 ||
      product.blocks.size() != 1 || product.blocks.front().destination.residual != nullptr ||
      (w.column_stride != 4 && w.depth_stride != 4)) {
    return false;
  }
  const Problem problem = problem_of(product);
  const int64_t weights = w.depth * w.columns;
  if (const std::optional<Method> plain = plain_method_for(problem)) {
    // Only within one segment do sweeps sum as the main loop does.
    return plain == Method::sweeps && w.depth <= kSegmentDepth && weights <= kMostWeights;
  }
  // Few rows and no plain method: the columns are few too.
  if (problem.rows <= kFewRows && w.column_stride == 4) return true;
  return weights <= (w.columns % kPanelColumns == 0 ? kMostWeights : kMostRaggedWeights);
}

}  // namespace

bool are_small(std::span<const Product> products) {
  if (!std::all_of(products.begin(), products.end(), is_small)) return false;
  if (num_threads() == 1) return true;
  double cost = 0;
  for (const Product& product : products) cost += cost_of(problem_of(product));
  return threads_for(cost, 2) == 1;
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
                         .columns = w.columns,
                         .depth = w.depth};
  if (w.column_stride != 4) {
    thread_local Workspace workspace;
    std::byte* turned = workspace.reserve(4 * kMostRaggedWeights);
    transpose({w.data, w.column_stride, turned, 4 * w.columns, w.columns, w.depth}, 4);
    matrices.b = reinterpret_cast<const float*>(turned);
    matrices.b_stride = w.columns;
  }
  // Some rows at a time, which stay in the cache from one strip of columns to the next.
  constexpr int64_t kRows = 48;
  for (int64_t left = block.rows; left > 0; left -= kRows) {
    matrices.rows = std::min(left, kRows);
    multiply_small(matrices);
    matrices.a += kRows * matrices.a_stride;
    matrices.out += kRows * matrices.out_stride;
  }
}

}  // namespace plait::kernels
