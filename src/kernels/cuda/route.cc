#include "kernels/cuda/route.h"

#include <algorithm>

#include "kernels/cuda/launcher.h"

namespace plait::cuda {
namespace {

using kernels::Product;
using kernels::RowBlock;
using kernels::Weights;

bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kAlignment == 0; }

// Whether the libraries take rows of `width` bytes that lie `stride` bytes apart.
bool has_aligned_rows(const void* data, int64_t stride, int64_t width) {
  return is_aligned(data) && stride % kAlignment == 0 && stride >= width && stride <= INT32_MAX;
}

// A type that holds both operands exactly. Only float32 holds a weight with its group's scale or
// an offset, and rounding that to 16 bits would be a second rounding.
DType operand_type(const Product& product) {
  const kernels::WeightFormat& format = product.weights->format;
  if (format.group_size != 0 || format.has_offsets) return DType::float32;
  if (format.quantises_x) return DType::int8;
  if (kernels::is_quantised(format.kind)) return product.x_dtype;
  return kernels::plain_dtype(format.kind) == product.x_dtype ? product.x_dtype : DType::float32;
}

void route_weights(const Weights& weights, Route& route) {
  const int64_t size = size_of(route.operands);
  const bool is_whole =
      weights.packed || (weights.columns == route.columns && weights.depth == route.depth);
  const bool is_usable = is_whole && weights.format.kind != WeightKind::int4 &&
                         kernels::plain_dtype(weights.format.kind) == route.operands &&
                         (weights.experts == 1 || weights.expert_stride % kAlignment == 0);
  route.w_is_transposed =
      is_usable && size > 1 && weights.column_stride == size &&
      has_aligned_rows(weights.data, weights.depth_stride, route.columns * size);
  const bool is_row_major =
      is_usable && weights.depth_stride == size &&
      has_aligned_rows(weights.data, weights.column_stride, route.depth * size);
  route.expands_weights = !is_row_major && !route.w_is_transposed;
}

// Whether every block passes the first test, and those of one expert make one matrix.
template <typename Test, typename Continues>
bool lie_as_matrices(std::span<const RowBlock> blocks, const Test& test,
                     const Continues& continues) {
  const auto is_gap = [&](const RowBlock& a, const RowBlock& b) {
    return a.expert == b.expert && !continues(a, b);
  };
  return std::all_of(blocks.begin(), blocks.end(), test) &&
         std::adjacent_find(blocks.begin(), blocks.end(), is_gap) == blocks.end();
}

bool can_read_x(const Product& product, const Route& route) {
  const int64_t size = size_of(route.operands);
  return product.x_dtype == route.operands && product.weights->depth == route.depth &&
         !(product.weights->format.quantises_x && product.x_dtype != DType::int8) &&
         lie_as_matrices(
             product.blocks,
             [&](const RowBlock& block) {
               return has_aligned_rows(block.x, block.x_stride * size, route.depth * size);
             },
             [&](const RowBlock& a, const RowBlock& b) {
               return continues_x(a, b, route.operands);
             });
}

bool can_write_result(const Product& product, const Route& route) {
  const int64_t size = size_of(product.epilogue.out_dtype);
  return !is_stored_in_blocks(product.epilogue.out_dtype) &&
         product.weights->columns == route.columns &&
         lie_as_matrices(
             product.blocks,
             [&](const RowBlock& block) {
               const auto& [out, stride, residual, residual_stride] = block.destination;
               return has_aligned_rows(out, stride * size, route.columns * size) &&
                      (residual == nullptr || (is_aligned(residual) && residual_stride == stride));
             },
             [&](const RowBlock& a, const RowBlock& b) {
               return continues_result(a, b, product.epilogue);
             });
}

}  // namespace

bool continues_x(const RowBlock& a, const RowBlock& b, DType x_dtype) {
  return a.x_stride == b.x_stride && kernels::advanced(a.x, a.rows * a.x_stride, x_dtype) == b.x;
}

bool continues_result(const RowBlock& a, const RowBlock& b, const kernels::Epilogue& epilogue) {
  const RowBlock next = kernels::rows_of(a, {a.rows, a.rows}, DType::int8, epilogue);
  const kernels::Destination& to = b.destination;
  return next.row_scales == b.row_scales && next.row_scale_stride == b.row_scale_stride &&
         next.destination.out == to.out && next.destination.out_stride == to.out_stride &&
         next.destination.residual == to.residual &&
         next.destination.residual_stride == to.residual_stride;
}

Route choose_route(const Product& product, bool in_groups) {
  const Weights& weights = *product.weights;
  const kernels::Epilogue& epilogue = product.epilogue;
  Route route{.operands = operand_type(product)};
  const int64_t unit = size_of(route.operands) == 1 ? kAlignment : kAlignment / 2;
  route.columns = round_up(weights.columns, unit);
  route.depth = round_up(std::max<int64_t>(weights.depth, 1), unit);
  route.stages_x = !can_read_x(product, route);
  route_weights(weights, route);

  const bool is_integer = route.operands == DType::int8;
  const bool is_short = size_of(route.operands) == 2;
  const DType out = epilogue.out_dtype;
  const bool has_bias = epilogue.bias != nullptr;
  const bool has_residual = product.blocks.front().destination.residual != nullptr;
  const bool has_scales = product.blocks.front().row_scales != nullptr ||
                          (weights.column_scales != nullptr && weights.format.group_size == 0);
  // cuBLASLt has activations too, but its ReLU need not keep a NaN and its GELU is approximate.
  const bool may_be_direct = epilogue.activation == Activation::none &&
                             product.integer_bias == nullptr && can_write_result(product, route);
  route.sums = is_integer ? DType::int32 : DType::float32;
  if (in_groups && is_short && !route.w_is_transposed) {
    route.library = Library::grouped;
    route.is_direct = may_be_direct && !has_scales && !has_bias && !has_residual &&
                      (out == route.sums || (out == route.operands && out == DType::bfloat16));
  } else if (is_integer && may_be_direct && out == DType::bfloat16 && !has_residual) {
    route.library = Library::scaled;
    route.is_direct = true;
  } else if (!has_bias && !has_residual) {
    route.is_direct = may_be_direct && !has_scales && (out == route.sums || out == route.operands);
  } else {
    route.is_direct = may_be_direct && !has_scales && out == route.operands &&
                      (!has_bias || (epilogue.bias_dtype == out && is_aligned(epilogue.bias))) &&
                      (!has_residual || epilogue.residual_dtype == out);
  }
  if (route.is_direct) route.sums = out;
  return route;
}

int64_t workspace_size(const Product& product, const Route& route) {
  int64_t rows = 0;
  for (const RowBlock& block : product.blocks) rows += block.rows;
  const int64_t operand_rows =
      (route.stages_x ? rows : 0) +
      (route.expands_weights ? product.weights->experts * route.columns : 0);
  return operand_rows * route.depth * size_of(route.operands) +
         (route.is_direct ? 0 : rows * route.columns * 4);
}

}  // namespace plait::cuda
