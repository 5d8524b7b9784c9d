#include "kernels/cuda/product.h"

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "kernels/cuda/route.h"
#include "kernels/cuda/small_kernels.h"
#include "kernels/cuda/weights.h"
#include "platform/gpu.h"

namespace plait::cuda {
namespace {

using kernels::Product;
using kernels::RowBlock;

// Calls body(block, its first row among all) for each stretch of blocks that continue each other.
template <typename Continues, typename Body>
void for_each_stretch(std::span<const RowBlock> blocks, const Continues& continues,
                      const Body& body) {
  int64_t row = 0;
  for (size_t next = 0; next < blocks.size();) {
    RowBlock stretch = blocks[next];
    while (++next < blocks.size() && continues(stretch, blocks[next])) {
      stretch.rows += blocks[next].rows;
    }
    body(stretch, row);
    row += stretch.rows;
  }
}

Matrix from_row(Matrix matrix, int64_t row) {
  matrix.data += row * matrix.stride;
  return matrix;
}

Group group_of(const Gemm& gemm) {
  const auto narrow = [](int64_t extent) { return static_cast<int32_t>(extent); };
  return {static_cast<const std::byte*>(gemm.x),
          static_cast<const std::byte*>(gemm.w),
          static_cast<std::byte*>(gemm.out),
          {gemm.x_stride, gemm.w_stride, gemm.out_stride},
          {narrow(gemm.rows), narrow(gemm.columns), narrow(gemm.depth)}};
}

// A table with its memory, and room for the ends of the groups. Each group takes 64 bytes: three
// addresses, three strides, a shape and an end.
struct Table : GroupTable {
  Table(int64_t groups, int device) : memory(temporary(device, groups * 64)) {
    auto* words = static_cast<int64_t*>(memory.get());
    x = reinterpret_cast<const std::byte**>(words);
    w = x + groups;
    out = reinterpret_cast<std::byte**>(words + 2 * groups);
    for (int i = 0; i < 3; ++i) strides[i] = words + (3 + i) * groups;
    shapes = reinterpret_cast<int32_t*>(words + 6 * groups);
    ends = shapes + 3 * groups;
  }

  Handle memory;
  int32_t* ends;
};

void launch_grouped(std::span<const Gemm> gemms, int device) {
  const Table table(std::ssize(gemms), device);
  for (int64_t first = 0; first < std::ssize(gemms); first += ListGroups::kMost) {
    const int64_t count = std::min<int64_t>(ListGroups::kMost, std::ssize(gemms) - first);
    ListGroups job{.columns = count, .table = table, .first = first};
    std::transform(&gemms[first], &gemms[first] + count, job.groups, group_of);
    launch(job, device);
  }
  launcher().grouped(table, static_cast<int>(gemms.size()), gemms.front().dtype,
                     gemms.front().out_dtype, stream_of(device));
}

// One product on its route: `stage`, run the gemms that it gives, and `finish`.
class Stages {
 public:
  Stages(const Product& product, bool in_groups)
      : product_(product), weights_(*product.weights), device_(weights_.device) {
    for (const RowBlock& block : product.blocks) {
      if (block.rows > 0) blocks_.push_back(block);
      rows_ += block.rows;
    }
    if (is_empty()) return;
    if (std::max({rows_, weights_.columns, weights_.depth}) > INT32_MAX - kAlignment) {
      fail("on a GPU M, N and K must be below 2^31, but are {}, {} and {}", rows_, weights_.columns,
           weights_.depth);
    }
    product_.blocks = blocks_;
    route_ = choose_route(product_, in_groups || blocks_.front().expert != blocks_.back().expert);
  }
  Stages(Stages&&) = default;

  bool is_empty() const { return rows_ == 0 || weights_.columns == 0; }
  const Route& route() const { return route_; }
  int64_t expert_bytes() const { return expert_bytes_; }

  std::vector<Gemm> stage() {
    if (route_.stages_x) stage_x();
    stage_weights();
    if (!route_.is_direct) sums_ = new_matrix(rows_, route_.columns, route_.sums);
    std::vector<Gemm> gemms;
    for_each_stretch(
        blocks_, [](const RowBlock& a, const RowBlock& b) { return a.expert == b.expert; },
        [&](const RowBlock& block, int64_t row) { gemms.push_back(gemm_of(block, row)); });
    return gemms;
  }

  // With `ends`, the rows belong to the experts that those say.
  void finish(const int32_t* ends = nullptr) const {
    if (route_.is_direct) return;
    const kernels::Epilogue& epilogue = product_.epilogue;
    const bool differs_by_expert =
        epilogue.bias != nullptr || product_.integer_bias != nullptr || column_scales(0) != nullptr;
    const auto continues = [&](const RowBlock& a, const RowBlock& b) {
      return (a.expert == b.expert || !differs_by_expert) &&
             !is_stored_in_blocks(epilogue.out_dtype) && continues_result(a, b, epilogue);
    };
    for_each_stretch(blocks_, continues, [&](const RowBlock& block, int64_t row) {
      const Matrix sums = from_row(sums_, row);
      Finish job = epilogue_job(epilogue, block.destination, block.rows, weights_.columns);
      if (epilogue.out_dtype == DType::int32) {
        return copy_rows(sums, job.out, block.rows, weights_.columns * 4, device_);
      }
      job.bias = bias_of(block.expert);
      job.integer_bias = static_cast<const int32_t*>(kernels::advanced(
          product_.integer_bias, block.expert * product_.bias_stride, DType::int32));
      job.column_scales = column_scales(block.expert);
      job.row_scales = block.row_scales;
      job.row_scale_stride = block.row_scale_stride;
      job.ends = ends;
      job.experts = ends != nullptr && differs_by_expert ? static_cast<int>(weights_.experts) : 0;
      cuda::finish(job, {&sums, 1}, device_);
    });
  }

 private:
  Matrix new_matrix(int64_t rows, int64_t columns, DType dtype) {
    const int64_t stride = columns * size_of(dtype);
    return {memory_.emplace_back(temporary(device_, rows * stride)).get(), stride, dtype};
  }

  Matrix bias_of(int64_t expert) const {
    const DType dtype = product_.epilogue.bias_dtype;
    return {kernels::advanced(product_.epilogue.bias, expert * product_.bias_stride, dtype), 0,
            dtype};
  }

  // Those of groups are applied as the weights are expanded.
  const float* column_scales(int64_t expert) const {
    if (weights_.column_scales == nullptr || weights_.format.group_size != 0) return nullptr;
    return weights_.column_scales + expert * weights_.columns;
  }

  // Gathers the rows of all blocks into one matrix, quantised on the way if the weights ask for it.
  void stage_x() {
    const DType dtype = product_.x_dtype;
    const int64_t depth = weights_.depth;
    const bool quantises = weights_.format.quantises_x && dtype != DType::int8 && depth > 0;
    const int64_t group_size = weights_.format.group_size != 0 ? weights_.format.group_size : depth;
    const int64_t groups = quantises ? ceil_div(depth, group_size) : 0;
    const bool keeps_scales = quantises && route_.operands == DType::int8;
    const Matrix staged = new_matrix(rows_, route_.depth, route_.operands);
    const Matrix scales = quantises ? new_matrix(rows_, groups, DType::float32) : Matrix();
    const Matrix quantised = quantises && (!keeps_scales || depth != route_.depth)
                                 ? new_matrix(rows_, route_.depth, DType::int8)
                                 : staged;
    const auto continues = [&](const RowBlock& a, const RowBlock& b) {
      return continues_x(a, b, dtype);
    };
    for_each_stretch(blocks_, continues, [&](const RowBlock& block, int64_t row) {
      const Matrix x(block.x, block.x_stride * size_of(dtype), dtype);
      launch(quantises
                 ? Job(Quantise{block.rows * groups, group_size, groups, depth, x,
                                from_row(quantised, row), group_size, from_row(scales, row), 1})
                 : conversion(x, from_row(staged, row), block.rows, depth, route_.depth),
             device_);
    });
    const auto* scale_values = reinterpret_cast<const float*>(scales.data);
    if (quantised.data != staged.data) {
      Convert job = conversion(quantised, staged, rows_, depth, route_.depth);
      job.scales = keeps_scales ? nullptr : scale_values;
      job.groups = groups;
      job.group_size = static_cast<int32_t>(group_size);
      launch(job, device_);
    }
    int64_t row = 0;
    for (RowBlock& block : blocks_) {
      block.x = from_row(staged, row).data;
      block.x_stride = route_.depth;
      if (keeps_scales) {
        block.row_scales = scale_values + row;
        block.row_scale_stride = 1;
      }
      row += block.rows;
    }
  }

  void stage_weights() {
    w_ = {weights_.data, route_.w_is_transposed ? weights_.depth_stride : weights_.column_stride,
          route_.operands};
    expert_bytes_ = weights_.expert_stride;
    if (!route_.expands_weights) return;
    w_ = new_matrix(weights_.experts * route_.columns, route_.depth, route_.operands);
    expert_bytes_ = route_.columns * w_.stride;
    launch(expansion(weights_, w_, route_.columns, route_.depth), device_);
  }

  // Values that lie `stride` elements apart, as contiguous floats.
  const float* as_floats(const Matrix& values, int64_t count, int64_t stride) {
    if (values.data == nullptr || (values.dtype == DType::float32 && stride == 1)) {
      return reinterpret_cast<const float*>(values.data);
    }
    Convert job = conversion(values, new_matrix(1, count, DType::float32), 1, count, count);
    job.column_stride = stride;
    launch(job, device_);
    return reinterpret_cast<const float*>(job.to.data);
  }

  Gemm gemm_of(const RowBlock& block, int64_t row) {
    const kernels::Destination& to = block.destination;
    Gemm gemm{.rows = block.rows,
              .columns = route_.columns,
              .depth = route_.depth,
              .dtype = route_.operands,
              .out_dtype = route_.sums,
              .x = block.x,
              .x_stride = block.x_stride,
              .w = w_.data + block.expert * expert_bytes_,
              .w_stride = w_.stride / size_of(route_.operands),
              .w_is_transposed = route_.w_is_transposed,
              .out = route_.is_direct ? to.out : from_row(sums_, row).data,
              .out_stride = route_.is_direct ? to.out_stride : route_.columns};
    if (route_.library == Library::scaled) {
      gemm.bias = as_floats(bias_of(block.expert), route_.columns, 1);
      gemm.row_scales =
          as_floats({block.row_scales, 0, DType::float32}, block.rows, block.row_scale_stride);
      gemm.column_scales = column_scales(block.expert);
    } else if (route_.is_direct) {
      gemm.bias = bias_of(block.expert).data;
      gemm.residual = to.residual;
    }
    return gemm;
  }

  Product product_;
  const kernels::Weights& weights_;
  int device_;
  std::vector<RowBlock> blocks_;
  int64_t rows_ = 0;
  Route route_;
  std::vector<Handle> memory_;
  Matrix w_;
  int64_t expert_bytes_ = 0;
  Matrix sums_;
};

}  // namespace

Finish epilogue_job(const kernels::Epilogue& epilogue, const kernels::Destination& destination,
                    int64_t rows, int64_t columns) {
  const int64_t stride_unit =
      is_stored_in_blocks(epilogue.out_dtype) ? 4 : size_of(epilogue.out_dtype);
  return {.rows = rows,
          .columns = is_gated(epilogue.activation) ? columns / 2 : columns,
          .bias = {epilogue.bias, 0, epilogue.bias_dtype},
          .activation = epilogue.activation,
          .residual = {destination.residual,
                       destination.residual_stride * size_of(epilogue.residual_dtype),
                       epilogue.residual_dtype},
          .out = {destination.out, destination.out_stride * stride_unit, epilogue.out_dtype}};
}

void multiply(std::span<const Product> products, bool in_groups) {
  const int device = products.front().weights->device;
  std::vector<Stages> waiting;
  std::vector<Gemm> grouped;
  for (const Product& product : products) {
    Stages stages(product, in_groups || products.size() > 1);
    if (stages.is_empty()) continue;
    const std::vector<Gemm> gemms = stages.stage();
    const Library library = stages.route().library;
    if (library == Library::grouped) {
      grouped.insert(grouped.end(), gemms.begin(), gemms.end());
      waiting.push_back(std::move(stages));
      continue;
    }
    for (const Gemm& gemm : gemms) {
      library == Library::dense ? launcher().dense(gemm, stream_of(device))
                                : launcher().scaled(gemm, stream_of(device));
    }
    stages.finish();
  }
  for (auto first = grouped.begin(); first != grouped.end();) {
    const auto end = std::partition(first, grouped.end(), [like = *first](const Gemm& gemm) {
      return gemm.dtype == like.dtype && gemm.out_dtype == like.out_dtype;
    });
    launch_grouped({first, end}, device);
    first = end;
  }
  for (const Stages& stages : waiting) stages.finish();
}

bool multiply_experts(const Product& product, const TensorView& given, bool are_ends) {
  const int device = given.device;
  const int64_t experts = product.weights->experts;
  Stages stages(product, true);
  if (stages.is_empty()) return true;
  if (stages.route().library != Library::grouped || experts == 0) return false;
  const Gemm all = stages.stage().front();
  const Table table(experts, device);
  launch(CountGroups{.columns = experts,
                     .table = table,
                     .all = group_of(all),
                     .x_row_bytes = all.x_stride * size_of(all.dtype),
                     .expert_bytes = stages.expert_bytes(),
                     .out_row_bytes = all.out_stride * size_of(all.out_dtype),
                     .given = {given.data, given.strides[0] * size_of(given.dtype), given.dtype},
                     .are_ends = are_ends,
                     .ends = table.ends},
         device);
  launcher().grouped(table, static_cast<int>(experts), all.dtype, all.out_dtype, stream_of(device));
  stages.finish(table.ends);
  return true;
}

}  // namespace plait::cuda
