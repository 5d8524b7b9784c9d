#include "algorithms/flow.h"

#include <algorithm>
#include <utility>

#include "schedule/goal.h"

namespace plait {
namespace {

// In place, ranks off the root have both buffers, though the operation uses only one.
bool takes_part(const Goal& goal, int rank, Buffer buffer) {
  Goal apart{
      .operation = goal.operation, .ranks = goal.ranks, .root = goal.root, .team = goal.team};
  return block_count(apart, rank, buffer) > 0;
}

}  // namespace

std::vector<Flow> flows_of(const Schedule& schedule) {
  const Goal& goal = schedule.goal;
  const int per_block = goal.chunks_per_block;
  const bool sums = is_reduction(goal.operation);
  std::vector<Flow> flows(block_symbol_count(goal) * per_block, {.sums = sums, .epilogue = sums});
  for (int rank = 0; rank < goal.ranks; ++rank) {
    for (const Buffer buffer : {Buffer::input, Buffer::output}) {
      if (!takes_part(goal, rank, buffer)) continue;
      for (int chunk = 0; chunk < chunk_count(schedule, rank, buffer); ++chunk) {
        const int symbol = block_symbol(goal, rank, buffer, chunk / per_block);
        Flow& flow = flows[symbol * per_block + chunk % per_block];
        (buffer == Buffer::input ? flow.terms : flow.results).push_back({rank, buffer, chunk, 1});
      }
    }
  }
  std::erase_if(flows, [](const Flow& flow) { return flow.terms.empty(); });
  return flows;
}

HostSlices by_host(const Goal& goal, const std::vector<Slice>& slices,
                   const std::vector<Slice>& stand_ins) {
  HostSlices hosts;
  for (size_t i = 0; i < slices.size(); ++i) {
    const int host = host_of(goal, slices[i].rank);
    auto found = std::find_if(hosts.begin(), hosts.end(),
                              [&](const auto& each) { return each.first == host; });
    if (found == hosts.end()) found = hosts.insert(found, {host, {}});
    found->second.push_back(stand_ins[i]);
  }
  return hosts;
}

void add_sum(Schedule& schedule, int rank, int queue, const Flow& flow,
             const std::vector<Slice>& readable) {
  if (!flow.sums) {
    schedule.queue(rank, queue).copy(readable.front(), flow.results);
    return;
  }
  std::vector<Slice> sources;
  for (auto& [host, terms] : by_host(schedule.goal, flow.terms, readable)) {
    // The first host's terms lead the final sum; the others' are summed apart.
    if (!sources.empty() && terms.size() > 1) {
      const Slice sum = schedule.add_scratch(rank, flow.terms.front(), Format::partial);
      schedule.queue(rank, queue).reduce(terms, {sum});
      terms = {sum};
    }
    sources.insert(sources.end(), terms.begin(), terms.end());
  }
  schedule.queue(rank, queue).reduce(std::move(sources), flow.results, flow.epilogue);
}

void add_flows(Schedule& schedule, int queue, const std::vector<Flow>& flows) {
  std::vector<Flow> parts;
  for (const Flow& flow : flows) {
    int rank = -1;
    for (const Slice& result : flow.results) {
      if (result.rank != std::exchange(rank, result.rank)) {
        parts.push_back({flow.terms, {}, flow.sums, flow.epilogue});
      }
      parts.back().results.push_back(result);
    }
  }
  // A rank begins with its own data, which needs no wait, and goes round the group from there, so
  // that the ranks do not all turn to one peer at once. Later queues hold tiles, in their order.
  const int ranks = schedule.goal.ranks;
  const auto distance = [ranks](const Flow& part) {
    return (part.terms.front().rank - part.results.front().rank + ranks) % ranks;
  };
  if (queue == 0) {
    std::stable_sort(parts.begin(), parts.end(),
                     [&](const Flow& a, const Flow& b) { return distance(a) < distance(b); });
  }
  for (const Flow& part : parts) {
    add_sum(schedule, part.results.front().rank, queue, part, part.terms);
  }
}

Format result_format(const Schedule& schedule, const Flow& flow) {
  const Slice& result = flow.results.front();
  return chunk_type(schedule, result.rank, result.buffer, result.index).format;
}

}  // namespace plait
