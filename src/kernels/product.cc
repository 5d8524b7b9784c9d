#include "kernels/product.h"

#include <cmath>
#include <limits>

#include "kernels/slab.h"
#include "kernels/tuning.h"
#include "platform/parallel.h"

// The one scheduler for dense and grouped products. All the work is laid along a line, by product,
// expert, slab of rows and columns, and each thread takes an equal stretch of its cost. A thread
// packs the rows that it needs itself, so no thread waits for another.

namespace plait::kernels {
namespace {

// Calls body(product, blocks, problem) for each run of blocks of one expert that has any work.
template <typename Body>
void for_each_run(std::span<const Product> products, const Body& body) {
  for (const Product& product : products) {
    if (product.columns.size() == 0) continue;
    const std::span<const RowBlock> blocks = product.blocks;
    for (size_t first = 0, end = 0; first < blocks.size(); first = end) {
      Problem problem{product.weights, product.x_dtype, 0, product.columns.size()};
      for (; end < blocks.size() && blocks[end].expert == blocks[first].expert; ++end) {
        problem.rows += blocks[end].rows;
      }
      if (problem.rows > 0) body(product, blocks.subspan(first, end - first), problem);
    }
  }
}

// Multiplies the part of a run between two fractions of it.
void multiply_stretch(const Product& product, std::span<const RowBlock> run, const Problem& problem,
                      int threads, double from, double to) {
  const Tiling tiling = product.tiling != nullptr ? *product.tiling : tiling_for(problem, threads);
  if (from <= 0 && to >= 1 && problem.rows <= tiling.slab_rows) {
    return multiply_slab({product, run, problem, tiling, {0, problem.rows}, product.columns});
  }
  // Whole tiles, where there are enough of them to go round.
  const int64_t unit = problem.rows <= 2 && problem.columns >= 4 * kWidestTile * threads
                           ? kWidestTile
                           : product.weights->column_alignment();
  const int64_t units = ceil_div(problem.columns, unit);
  const int64_t slabs = ceil_div(problem.rows, tiling.slab_rows);
  const auto position = [&](double fraction) {
    return std::llround(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(slabs * units));
  };
  const int64_t end = position(to);
  for (int64_t at = position(from); at < end;) {
    const int64_t first = at % units;
    const int64_t count = std::min(units - first, end - at);
    const int64_t column = product.columns.begin + first * unit;
    multiply_slab({product,
                   run,
                   problem,
                   tiling,
                   split(problem.rows, slabs, at / units),
                   {column, std::min(column + count * unit, product.columns.end)}});
    at += count;
  }
}

}  // namespace

RowBlock rows_of(const RowBlock& block, Range rows, DType x_dtype, const Epilogue& epilogue) {
  RowBlock part = block;
  part.rows = rows.size();
  part.x = advanced(block.x, rows.begin * block.x_stride, x_dtype);
  if (block.row_scales != nullptr) part.row_scales += rows.begin * block.row_scale_stride;
  part.destination = advanced(block.destination, rows.begin, 0, epilogue);
  return part;
}

void multiply(std::span<const Product> products) {
  double total = 0;
  for_each_run(products,
               [&](const Product&, auto, const Problem& problem) { total += cost_of(problem); });
  const int threads = threads_for(total, num_threads());
  if (threads == 1) {
    return for_each_run(products, [](const Product& product, auto run, const Problem& problem) {
      multiply_stretch(product, run, problem, 1, 0, 1);
    });
  }
  const double each = total / threads;
  parallel_for(threads, [&](int thread) {
    // Neighbours compute their border in the same way, so they agree on it.
    const double begin = each * thread;
    const double end =
        thread + 1 == threads ? std::numeric_limits<double>::infinity() : each * (thread + 1);
    double start = 0;
    for_each_run(products, [&](const Product& product, auto run, const Problem& problem) {
      const double cost = cost_of(problem);
      const double from = (begin - start) / cost;
      const double to = (end - start) / cost;
      const int sharers = std::max(1, static_cast<int>(std::lround(cost / each)));
      if (from < 1 && to > 0) multiply_stretch(product, run, problem, sharers, from, to);
      start += cost;
    });
  });
}

}  // namespace plait::kernels
