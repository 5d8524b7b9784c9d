#include "kernels/scheduler.h"

#include <cmath>
#include <limits>

#include "kernels/tuning.h"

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

// The part of a run between two fractions of it. `bands` of columns are taken one after another.
void for_each_slab_between(const Slab& whole, int threads, int bands, double from, double to,
                           FunctionRef<void(const Slab&)> body) {
  const Problem& problem = whole.problem;
  if (from <= 0 && to >= 1 && problem.rows <= whole.tiling.slab_rows) return body(whole);
  // Whole tiles, where there are enough of them to go round.
  const int64_t unit = problem.rows <= 2 && problem.columns >= 4 * kWidestTile * threads
                           ? kWidestTile
                           : problem.weights->column_alignment();
  const int64_t units = ceil_div(problem.columns, unit);
  const int64_t slabs = ceil_div(problem.rows, whole.tiling.slab_rows);
  const auto position = [&](double fraction) {
    return std::llround(std::clamp(fraction, 0.0, 1.0) * static_cast<double>(slabs * units));
  };
  const Range stretch{position(from), position(to)};
  for (int index = 0; index < bands; ++index) {
    const Range band{units * index / bands, units * (index + 1) / bands};
    const int64_t start = band.begin * slabs;
    const int64_t end = std::min(stretch.end, band.end * slabs) - start;
    for (int64_t at = std::max<int64_t>(stretch.begin - start, 0); at < end;) {
      const int64_t first = band.begin + at % band.size();
      const int64_t count = std::min(band.end - first, end - at);
      const int64_t column = whole.columns.begin + first * unit;
      Slab slab = whole;
      slab.rows = split(problem.rows, slabs, at / band.size());
      slab.columns = {column, std::min(column + count * unit, whole.columns.end)};
      body(slab);
      at += count;
    }
  }
}

}  // namespace

Scheduler::Scheduler(std::span<const Product> products, int available_threads, int nodes)
    : products_(products), nodes_(nodes) {
  if (available_threads == 1) return;
  for_each_run(products,
               [&](const Product&, auto, const Problem& problem) { cost_ += cost_of(problem); });
  threads_ = threads_for(cost_, available_threads);
}

void Scheduler::for_each_slab(int thread, FunctionRef<void(const Slab&)> body) const {
  // Neighbours compute their border in the same way, so they agree on it.
  const double each = cost_ / threads_;
  const double begin = each * thread;
  const double end =
      thread + 1 == threads_ ? std::numeric_limits<double>::infinity() : each * (thread + 1);
  double start = 0;
  for_each_run(products_, [&](const Product& product, auto run, const Problem& problem) {
    double from = 0;
    double to = 1;
    int sharers = 1;
    if (threads_ > 1) {
      const double cost = cost_of(problem);
      from = (begin - start) / cost;
      to = (end - start) / cost;
      start += cost;
      if (from >= 1 || to <= 0) return;
      sharers = std::max(1, static_cast<int>(std::lround(cost / each)));
    }
    const Tiling tiling =
        product.tiling != nullptr ? *product.tiling : tiling_for(problem, sharers);
    const int bands = product.weights->packed && sharers == threads_ ? nodes_ : 1;
    for_each_slab_between({product, run, problem, tiling, {0, problem.rows}, product.columns},
                          sharers, bands, from, to, body);
  });
}

}  // namespace plait::kernels
