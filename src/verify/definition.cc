#include "verify/definition.h"

#include "schedule/goal.h"

namespace plait {

bool has_result(const Goal& goal, int rank) {
  using enum Operation;
  if (goal.operation == reduce || goal.operation == gather) return rank == goal.root;
  return goal.operation != custom && goal.operation != barrier;
}

Definition define(const Goal& goal, int rank, int output_chunk) {
  using enum Operation;
  const int block = output_chunk / goal.chunks_per_block;
  const int offset = output_chunk % goal.chunks_per_block;
  const auto in_block = [&](int index) { return index * goal.chunks_per_block + offset; };
  switch (goal.operation) {
    case all_reduce:
    case reduce:
      return {.chunk = offset, .terms = goal.ranks};
    case reduce_scatter:
      return {.chunk = in_block(rank), .terms = goal.ranks};
    case all_gather:
    case gather:
      return {.rank = block, .chunk = offset};
    case broadcast:
      return {.rank = goal.root, .chunk = offset};
    case scatter:
      return {.rank = goal.root, .chunk = in_block(rank)};
    case all_to_all:
      return {.rank = block, .chunk = in_block(rank)};
    case linear_all_reduce:
      return {.chunk = offset, .weights = 0, .terms = goal.ranks};
    case linear_reduce_scatter:
      return {.chunk = in_block(rank), .weights = 0, .terms = goal.ranks};
    case all_gather_linear:
      return {.rank = block, .chunk = offset, .weights = rank};
    case all_gather_linear_reduce_scatter: {
      const GridPlace place = place_of(goal, rank);
      return {.rank = rank_at(goal, {block, 0}),
              .chunk = in_block(place.reduce),
              .weights = rank_at(goal, {place.gather, 0}),
              .terms = goal.ranks / goal.team,
              .stride = rank_at(goal, {0, 1})};
    }
    case dispatch_linear:
      return {.rank = block, .chunk = in_block(rank / goal.team), .weights = rank};
    case linear_combine:
      return {.rank = block * goal.team,
              .chunk = in_block(rank),
              .weights = block * goal.team,
              .terms = goal.team};
    case custom:
    case barrier:
      break;
  }
  return {};
}

}  // namespace plait
