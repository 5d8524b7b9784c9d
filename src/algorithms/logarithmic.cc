// The algorithms that take about log2(P) steps.

#include <bit>

#include "algorithms/algorithms.h"
#include "algorithms/holdings.h"

namespace plait {

// Flow j belongs to rank j. Halving: partners that differ in one bit split the flows that they
// share, and each sums one half. Doubling retraces those steps with the finished flows. A rank past
// the largest power of two works through the one that far below it.
Schedule halving_doubling(Goal goal) {
  const int ranks = goal.ranks;
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(ranks)));
  const bool sums = goal.operation != Operation::all_gather;
  const bool gathers = goal.operation != Operation::reduce_scatter;
  if (sums && gathers) goal.chunks_per_block = ranks;
  Holdings holdings(std::move(goal));

  for (int extra = core; extra < ranks; ++extra) {
    for (int flow = 0; flow < ranks && sums; ++flow) holdings.add(extra, extra - core, flow);
    if (!sums) holdings.pass(extra, extra - core, extra);
  }
  holdings.end_step();
  for (int bit = core / 2; bit > 0 && sums; bit /= 2) {
    for (int flow = 0; flow < ranks; ++flow) {
      const int first = flow % core / bit * bit;
      for (int rank = first; rank < first + bit; ++rank) holdings.add(rank ^ bit, rank, flow);
    }
    holdings.end_step();
  }
  for (int flow = 0; flow < ranks && sums; ++flow) holdings.complete(flow % core, flow);
  for (int bit = 1; bit < core && gathers; bit *= 2) {
    for (int flow = 0; flow < ranks; ++flow) {
      const int first = flow % core / bit * bit;
      for (int rank = first; rank < first + bit; ++rank) holdings.pass(rank, rank ^ bit, flow);
    }
    holdings.end_step();
  }
  for (int extra = core; extra < ranks; ++extra) {
    for (int flow = 0; flow < ranks; ++flow) {
      if (gathers || flow == extra) holdings.pass(extra - core, extra, flow);
    }
  }
  holdings.end_step();
  return holdings.finish();
}

// In the step of each bit, every rank sends to the one that far ahead. all_gather doubles the run
// of ranks that hold a block; all_to_all moves a block when its distance has that bit.
Schedule bruck(Goal goal) {
  const bool gathers = goal.operation == Operation::all_gather;
  Holdings holdings(std::move(goal));
  const int ranks = holdings.ranks();
  for (int bit = 1; bit < ranks; bit *= 2) {
    for (int flow = 0; flow < std::ssize(holdings.flows()); ++flow) {
      const int source = holdings.flows()[flow].terms.front().rank;
      const auto forward = [&](int hops) {
        holdings.pass((source + hops) % ranks, (source + hops + bit) % ranks, flow);
      };
      const int distance = (holdings.flows()[flow].results.front().rank - source + ranks) % ranks;
      for (int hops = 0; gathers && hops < bit && hops + bit < ranks; ++hops) forward(hops);
      if (!gathers && (distance & bit) != 0) forward(distance % bit);
    }
    holdings.end_step();
  }
  return holdings.finish();
}

// Counting from the root, a rank's parent is the rank without its lowest set bit. reduce and gather
// go up the tree, broadcast and scatter down it, and all_reduce does both.
Schedule binomial_tree(Goal goal) {
  const Operation operation = goal.operation;
  const int root = goal.root;
  const bool sums = is_reduction(operation);
  Holdings holdings(std::move(goal));
  const int ranks = holdings.ranks();
  const auto from_root = [&](int distance) { return (root + distance) % ranks; };

  const bool goes_up = sums || operation == Operation::gather;
  for (int bit = 1; bit < ranks && goes_up; bit *= 2) {
    for (int child = bit; child < ranks; child += 2 * bit) {
      if (sums) holdings.add(from_root(child), from_root(child - bit), 0);
      for (int below = child; below < std::min(child + bit, ranks) && !sums; ++below) {
        holdings.pass(from_root(child), from_root(child - bit), from_root(below));
      }
    }
    holdings.end_step();
  }
  if (sums) holdings.complete(root, 0);

  const bool goes_down = !goes_up || operation == Operation::all_reduce;
  const bool scatters = operation == Operation::scatter;
  for (int bit = static_cast<int>(std::bit_floor(ranks - 1U)); bit > 0 && goes_down; bit /= 2) {
    for (int child = bit; child < ranks; child += 2 * bit) {
      if (!scatters) holdings.pass(from_root(child - bit), from_root(child), 0);
      for (int below = child; below < std::min(child + bit, ranks) && scatters; ++below) {
        holdings.pass(from_root(child - bit), from_root(child), from_root(below));
      }
    }
    holdings.end_step();
  }
  return holdings.finish();
}

}  // namespace plait
