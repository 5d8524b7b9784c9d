#include <numeric>
#include <utility>

#include "algorithms/algorithms.h"
#include "algorithms/connect.h"
#include "algorithms/layer.h"
#include "algorithms/route.h"
#include "schedule/goal.h"

namespace plait {
namespace {

Schedule mesh(Goal goal, Route route) {
  if (is_fused(goal.operation)) return fused_layer(std::move(goal), route, 1);
  Schedule schedule(std::move(goal));
  for (const auto& stage : route(schedule, flows_of(schedule))) add_flows(schedule, 0, stage);
  return connect(std::move(schedule));
}

// An array that is taken whole gets a chunk for each rank to look after.
Goal with_a_part_each(Goal goal) {
  if (block_symbol_count(goal) == 1) goal.chunks_per_block = goal.ranks;
  return goal;
}

}  // namespace

Schedule one_shot(Goal goal) { return mesh(std::move(goal), straight); }

Schedule two_shot(Goal goal) { return mesh(with_a_part_each(std::move(goal)), through_owners); }

Schedule hierarchical(Goal goal) { return mesh(with_a_part_each(std::move(goal)), through_hosts); }

Schedule pipelined(Goal goal) {
  // The link idles while the first tile is multiplied, which exposes a sixteenth of the transfer at
  // most. More tiles would read the weights more often. Dispatch gets fewer, since its rows cannot
  // be cut into passes and soon take two rounds, and experts' weights do not stay in the cache.
  const int tiles = goal.operation == Operation::dispatch_linear ? 8 : 16;
  return fused_layer(with_a_part_each(std::move(goal)), through_hosts, tiles);
}

Schedule overlapped(Goal goal) {
  // With a host for each rank, every tile travels by itself, and the canonical order is the same.
  const std::vector<int> hosts = std::exchange(goal.hosts, std::vector<int>(goal.ranks));
  std::iota(goal.hosts.begin(), goal.hosts.end(), 0);
  constexpr int kTiles = 8;
  Schedule schedule =
      fused_layer(with_a_part_each(std::move(goal)), through_hosts, kTiles, /*whole_tiles=*/true);
  schedule.goal.hosts = hosts;
  return schedule;
}

Schedule direct(Goal goal) {
  Schedule schedule(with_a_part_each(std::move(goal)));
  int rank = 0;
  for (const Flow& flow : flows_of(schedule)) add_sum(schedule, rank++, 0, flow, flow.terms);
  return connect(std::move(schedule));
}

Schedule pairwise(Goal goal) {
  Schedule schedule(std::move(goal));
  const int ranks = schedule.goal.ranks;
  // What each rank holds for each other, and where that one puts it.
  std::vector<std::pair<Slice, Slice>> moves(static_cast<size_t>(ranks) * ranks);
  std::vector<std::pair<Flow, std::vector<Slice>>> sums;
  for (const Flow& flow : flows_of(schedule)) {
    for (const Slice& result : flow.results) {
      if (flow.sums) sums.emplace_back(flow, std::vector<Slice>());
      for (const Slice& term : flow.terms) {
        Slice target = result;
        if (flow.sums) {
          target = term.rank == result.rank ? term : schedule.add_scratch(result.rank, term);
          sums.back().second.push_back(target);
        }
        moves[term.rank * ranks + result.rank] = {term, target};
      }
    }
  }
  for (int rank = 0; rank < ranks; ++rank) {
    Queue& queue = schedule.queue(rank);
    for (int step = 1; step < ranks; ++step) {
      const int to = (rank + step) % ranks;
      const int from = (rank - step + ranks) % ranks;
      queue.send(moves[rank * ranks + to].first, to).recv(moves[from * ranks + rank].second, from);
    }
    const auto& [own, target] = moves[rank * ranks + rank];
    if (own != target) queue.copy(own, {target});
  }
  for (const auto& [flow, received] : sums) {
    add_sum(schedule, flow.results.front().rank, 0, flow, received);
  }
  return schedule;
}

}  // namespace plait
