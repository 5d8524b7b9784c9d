#include "ops/layer_shape.h"

#include <algorithm>
#include <numeric>

#include "core/enum_set.h"
#include "core/fail.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using enum Operation;

// The block of gather coordinate a and part t is the rows of a's input that fall in that part.
LayerShape divide_grid(const Seat& seat, const LayerSizes& own, const LayerOptions& options,
                       Extents& extents, ExchangeWords exchange) {
  const Goal goal{
      .ranks = seat.size, .team = options.grid[0], .gather_inner = options.gather_inner};
  const std::span<const int64_t> all = exchange(std::array{own.rows, own.depth, own.columns});
  const auto sizes_of = [&](int rank) {
    return LayerSizes{all[3 * rank], all[3 * rank + 1], all[3 * rank + 2]};
  };
  const auto check = [&](int rank, int other, int64_t LayerSizes::*field, std::string_view what,
                         std::string_view why) {
    if (sizes_of(rank).*field == sizes_of(other).*field) return;
    fail("all_gather_linear_reduce_scatter: rank {} has {}{} but rank {} has {}, and they {}", rank,
         what, sizes_of(rank).*field, other, sizes_of(other).*field, why);
  };
  LayerShape shape;
  int64_t total = 0;
  for (int rank = 0; rank < seat.size; ++rank) {
    const GridPlace place = place_of(goal, rank);
    check(rank, rank_at(goal, {0, place.reduce}), &LayerSizes::depth, "K=", "gather together");
    check(rank, rank_at(goal, {place.gather, 0}), &LayerSizes::columns, "N=", "sum together");
    check(rank, rank_at(goal, {place.gather, 0}), &LayerSizes::rows, "M=", "sum together");
    if (place.reduce == 0) total += sizes_of(rank).rows;
    if (options.grid[0] > 1) {
      shape.window_depth = std::max(shape.window_depth, sizes_of(rank).depth);
    }
    if (options.grid[1] > 1) {
      shape.window_columns = std::max(shape.window_columns, sizes_of(rank).columns);
    }
  }
  Range input;
  for (int gather = 0; gather < options.grid[0]; ++gather) {
    input = {input.end, input.end + sizes_of(rank_at(goal, {gather, 0})).rows};
    for (int part = 0; part < options.grid[1]; ++part) {
      const Range output = split(total, options.grid[1], part);
      extents.block_rows.push_back(std::max<int64_t>(
          std::min(input.end, output.end) - std::max(input.begin, output.begin), 0));
    }
  }
  shape.result_rows = split(total, options.grid[1], place_of(goal, seat.rank).reduce).size();
  return shape;
}

LayerShape divide_experts(Operation operation, const Seat& seat, const LayerSizes& own,
                          const LayerOptions& options, Extents& extents, Routing& routing,
                          Header& header) {
  const int teams = seat.size / options.tp_size;
  if (std::ssize(options.counts) != seat.size * teams * own.experts) {
    fail(
        "{}: counts has {} values, but needs one for each of {} ranks and {} experts ({} teams of "
        "{})",
        name_of(operation), options.counts.size(), seat.size, teams * own.experts, teams,
        own.experts);
  }
  check_counts(name_of(operation), "counts", options.counts, std::ssize(options.counts));
  header.counts = digest_of_counts(options.counts);
  routing.plan(options.counts, seat.size, teams, seat.rank / options.tp_size, extents.block_rows);
  const auto own_blocks = extents.block_rows.begin() + seat.rank * teams;
  int64_t takes = std::reduce(own_blocks, own_blocks + teams);
  int64_t gives = routing.rows_in_expert_order();
  if (operation == linear_combine) std::swap(takes, gives);
  if (own.rows != takes) {
    fail("{}: x has {} rows, but counts give this rank {}", name_of(operation), own.rows, takes);
  }
  return {.result_rows = gives};
}

}  // namespace

int check_layer_options(Operation operation, int ranks, const LayerOptions& options) {
  const std::string_view name = name_of(operation);
  if (!is_fused(operation)) fail("{} is not a fused layer", name);
  const auto only_for = [&](bool is_given, EnumSet operations, std::string_view option) {
    if (is_given && !has(operations, operation)) fail("{}: it takes no {}", name, option);
  };
  only_for(options.wire != DType::float32, ~set_of(all_gather_linear, dispatch_linear), "wire");
  only_for(options.norm.has_value(), set_of(linear_all_reduce, linear_reduce_scatter), "norm");
  only_for(options.keep_gathered, set_of(all_gather_linear), "keep_gathered");
  only_for(options.second_out && !options.norm && !options.keep_gathered, 0,
           "second_out without a second result");
  only_for(options.grid != std::array<int, 2>{} || !options.gather_inner,
           set_of(all_gather_linear_reduce_scatter), "grid");
  only_for(!options.counts.empty() || options.tp_size != 1, set_of(dispatch_linear, linear_combine),
           "counts or tp_size");
  if (!has(set_of(DType::float32, DType::bfloat16, DType::float16, DType::int8, DType::float8_e4m3),
           options.wire)) {
    fail("{}: wire must be bf16, fp16, int8 or fp8, not {}", name, name_of(options.wire));
  }
  if (operation == all_gather_linear_reduce_scatter) {
    if (options.grid[0] < 1 || int64_t{options.grid[0]} * options.grid[1] != ranks) {
      fail("{}: a grid of ({}, {}) does not hold the group's {} ranks", name, options.grid[0],
           options.grid[1], ranks);
    }
    return options.grid[0];
  }
  if (options.tp_size < 1 || ranks % options.tp_size != 0) {
    fail("{}: tp_size={} does not divide the group's {} ranks", name, options.tp_size, ranks);
  }
  return options.tp_size;
}

LayerShape divide_layer(Operation operation, const Seat& seat, const LayerSizes& own,
                        const LayerOptions& options, Extents& extents, Routing& routing,
                        Header& header, ExchangeWords exchange) {
  extents.block_rows.clear();
  extents.input_starts.clear();
  extents.output_starts.clear();
  if (operation == all_gather_linear_reduce_scatter) {
    return divide_grid(seat, own, options, extents, exchange);
  }
  LayerShape shape;
  (is_reduction(operation) ? header.width : header.depth) =
      is_reduction(operation) ? own.columns : own.depth;
  if (operation == linear_all_reduce) {
    extents.block_rows.push_back(shape.result_rows = header.count = own.rows);
  } else if (operation == linear_reduce_scatter) {
    header.count = own.rows;
    for (int rank = 0; rank < seat.size; ++rank) {
      extents.block_rows.push_back(split(own.rows, seat.size, rank).size());
    }
    shape.result_rows = extents.block_rows[seat.rank];
  } else if (operation == all_gather_linear) {
    const std::span<const int64_t> rows = exchange({&own.rows, 1});
    extents.block_rows.assign(rows.begin(), rows.end());
    shape.result_rows = std::reduce(rows.begin(), rows.end());
  } else {
    shape = divide_experts(operation, seat, own, options, extents, routing, header);
  }
  if (seat.size > 1) {
    shape.window_depth = header.depth;
    shape.window_columns = header.width;
  }
  return shape;
}

}  // namespace plait
