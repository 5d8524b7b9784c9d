#include "algorithms/algorithms.h"

namespace plait {

// Part j starts at rank j + 1 and goes once round to rank j, which then holds its sum. The finished
// parts go round again to reach every rank. reduce_scatter is the first lap, all_gather the second.
Schedule ring(Goal goal) {
  const int ranks = goal.ranks;
  const bool sums = goal.operation != Operation::all_gather;
  const bool gathers = goal.operation != Operation::reduce_scatter;
  if (sums && gathers) goal.chunks_per_block = ranks;
  Schedule schedule(std::move(goal));
  for (int rank = 0; rank < ranks; ++rank) {
    Queue& queue = schedule.queue(rank);
    const Slice in = schedule.input(rank);
    const Slice out = schedule.output(rank);
    const Slice next = message((rank + 1) % ranks);
    const Slice previous = message((rank + ranks - 1) % ranks);
    const auto part = [&](int steps_back) { return (rank + ranks - steps_back) % ranks; };

    std::vector<Slice> own{gathers ? out.at(rank) : out};
    if (gathers && ranks > 1) own.push_back(next);
    if (!sums) {
      queue.copy(in, own);
    } else if (ranks == 1) {
      queue.reduce({in}, own, /*epilogue=*/true);
    } else {
      queue.copy(in.at(part(1)), {next});
      for (int step = 2; step < ranks; ++step) queue.reduce({previous, in.at(part(step))}, {next});
      queue.reduce({previous, in.at(rank)}, own, /*epilogue=*/true);
    }
    if (!gathers || ranks == 1) continue;
    for (int step = 1; step < ranks - 1; ++step) queue.copy(previous, {out.at(part(step)), next});
    queue.copy(previous, {out.at(part(ranks - 1))});
  }
  return schedule;
}

}  // namespace plait
