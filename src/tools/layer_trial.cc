#include "core/arithmetic.h"
#include "kernels/reorder.h"
#include "schedule/goal.h"
#include "tools/group_bench.h"

namespace plait {
namespace {

using enum Operation;

// Some rows of a result, and the rows of x whose products add up to them.
struct Block {
  Range rows;
  std::vector<int> ranks;
  int64_t first_row = 0;  // in each of those ranks' x
  int64_t expert = 0;
};

// As square as the group allows. The other dense layers are grids of one row or one column.
std::array<int, 2> grid_for(Operation operation, int ranks) {
  int gather = operation == all_gather_linear ? ranks : 1;
  for (int side = 2; side * side <= ranks && operation == all_gather_linear_reduce_scatter;
       ++side) {
    if (ranks % side == 0) gather = side;
  }
  return {gather, ranks / gather};
}

std::vector<Block> dense_blocks(Operation operation, const Group& group, int64_t own_rows) {
  const auto [gather, reduce] = grid_for(operation, group.size());
  const Range part = operation == linear_all_reduce
                         ? Range{0, own_rows}
                         : split(own_rows * gather, reduce, group.rank() / gather);
  std::vector<Block> blocks;
  for (int a = 0; a < gather; ++a) {
    const Range rows{std::max(a * own_rows, part.begin), std::min((a + 1) * own_rows, part.end)};
    if (rows.size() <= 0) continue;
    blocks.push_back(
        {{rows.begin - part.begin, rows.end - part.begin}, {}, rows.begin - a * own_rows});
    for (int s = 0; s < reduce; ++s) blocks.back().ranks.push_back(s * gather + a);
  }
  return blocks;
}

// Every rank has `each` rows for every expert.
std::vector<Block> expert_blocks(Operation operation, const Group& group, int64_t each) {
  std::vector<Block> blocks;
  for (int peer = 0; peer < group.size(); ++peer) {
    for (int64_t expert = 0; expert < kTrialExperts; ++expert) {
      const auto in_source_order = [&](int owner) {
        return (owner * kTrialExperts + expert) * each;
      };
      const auto in_expert_order = [&](int source) {
        return (expert * group.size() + source) * each;
      };
      const bool dispatches = operation == dispatch_linear;
      const int64_t row = dispatches ? in_expert_order(peer) : in_source_order(peer);
      blocks.push_back({{row, row + each},
                        {peer},
                        dispatches ? in_source_order(group.rank()) : in_expert_order(group.rank()),
                        expert});
    }
  }
  return blocks;
}

}  // namespace

LayerOutcome try_layer(const Group& group, const LayerTrial& trial, ColdWeights& weights,
                       int64_t rows) {
  const Operation operation = trial.operation;
  const bool has_experts = is_expert_layer(operation);
  const TensorView& values = weights.values();
  const int64_t depth = values.shape.back();
  const std::array<int, 2> grid = grid_for(operation, group.size());
  const int64_t parts = has_experts ? group.size() * kTrialExperts : grid[0];
  const int64_t each = ceil_div(rows, parts);
  const auto x_of = [&](int rank) {
    return random_array({has_experts ? each * parts : each, depth}, trial.dtype, 2 + rank);
  };

  const Tensor x = x_of(group.rank());
  const std::vector<int64_t> counts(has_experts ? group.size() * parts : 0, each);
  LayerOptions options{
      .x_scale = options_for(x, x).x_scale, .counts = counts, .algorithm = trial.algorithm};
  if (operation == all_gather_linear_reduce_scatter) options.grid = grid;
  const Tensor result = group.layer(operation, x, weights.next(), options);
  LayerOutcome outcome{.rows = each * parts, .algorithm = last_algorithm(group)};
  options.out = result;
  outcome.timing = time_on_group(
      group, [] {}, [&] { group.layer(operation, x, weights.next(), options); });

  outcome.is_right = true;
  for (const Block& block :
       has_experts ? expert_blocks(operation, group, each) : dense_blocks(operation, group, each)) {
    const Tensor side_by_side =
        empty({block.rows.size(), std::ssize(block.ranks) * depth}, trial.dtype);
    for (int64_t i = 0; i < std::ssize(block.ranks); ++i) {
      kernels::reorder(
          x_of(block.ranks[i]).slice(0, block.first_row, block.first_row + block.rows.size()),
          side_by_side.slice(1, i * depth, (i + 1) * depth));
    }
    outcome.is_right &= is_product(result.slice(0, block.rows.begin, block.rows.end), side_by_side,
                                   matrix_of(values, block.expert), weights.quantises_x());
  }
  outcome.is_right = *group.all_reduce({&outcome.is_right, {1}}, {.op = ReduceOp::min}).as<bool>();
  return outcome;
}

}  // namespace plait
