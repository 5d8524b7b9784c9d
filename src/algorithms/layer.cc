#include "algorithms/layer.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "algorithms/connect.h"
#include "schedule/goal.h"

namespace plait {
namespace {

// One chunk that a rank multiplies.
struct Product {
  Slice rows;
  Slice result;
  int tile = 0;
  bool comes_from_afar = false;  // from another host
  bool goes_afar = false;
  bool is_summed_here = false;  // on this host
};

struct Layer {
  std::map<std::tuple<int, int, int>, Flow> gathers;  // between hosts; by tile, rank and chunk
  std::vector<Product> products;
  std::vector<Flow> sums;
};

bool is_grid(const Goal& goal) {
  return goal.operation == Operation::all_gather_linear_reduce_scatter;
}

void add_product(Schedule& schedule, Layer& layer, Product product) {
  const Slice rows = product.rows;
  if (host_of(schedule.goal, rows.rank) != host_of(schedule.goal, product.result.rank)) {
    product.comes_from_afar = true;
    product.rows = schedule.add_scratch(product.result.rank, rows);
    Flow& gather = layer.gathers[{product.tile, rows.rank, rows.index}];
    gather.terms = {rows};
    gather.results.push_back(product.rows);
  }
  layer.products.push_back(product);
}

// Each term becomes a product in scratch, and those are summed in its place.
void add_summed_products(Schedule& schedule, Layer& layer, Flow flow, int tile) {
  const Goal& goal = schedule.goal;
  const int owner = owner_across_hosts(flow, layer.sums.size());
  for (Slice& term : flow.terms) {
    const Slice rows = term;
    // On the grid, rows go to the rank that has the result's columns of their slice of the weights.
    const int rank = is_grid(goal) ? rank_at(goal, {place_of(goal, flow.results[0].rank).gather,
                                                    place_of(goal, rows.rank).reduce})
                                   : rows.rank;
    term = schedule.add_scratch(rank, rows, Format::partial);
    const bool goes_afar = std::any_of(flow.results.begin(), flow.results.end(), [&](Slice result) {
      return host_of(goal, result.rank) != host_of(goal, rank);
    });
    add_product(schedule, layer,
                {rows, term, tile, false, goes_afar, host_of(goal, owner) == host_of(goal, rank)});
  }
  layer.sums.push_back(std::move(flow));
}

Layer divide(Schedule& schedule, int tiles) {
  const Goal& goal = schedule.goal;
  const bool has_sums =
      is_reduction(goal.operation) && goal.ranks > (is_grid(goal) ? goal.team : 1);
  const std::vector<Flow> flows = flows_of(schedule);
  Layer layer;
  for (int tile = 0; tile < tiles; ++tile) {
    for (const Flow& flow : flows) {
      const Slice& first = flow.terms.front();
      if (first.index % goal.chunks_per_block * tiles / goal.chunks_per_block != tile) continue;
      if (has_sums && !is_grid(goal)) {
        add_summed_products(schedule, layer, flow, tile);
        continue;
      }
      for (const Slice& result : flow.results) {
        if (has_sums) {
          add_summed_products(schedule, layer, {flow.terms, {result}, true, true}, tile);
        } else {
          add_product(schedule, layer, {first, result, tile});
        }
      }
    }
  }
  return layer;
}

// Products that others wait for come first, and those that wait for others last. The ones that stay
// within the host are a single matmul, which reads the weights once.
void add_matmuls(Schedule& schedule, const std::vector<Product>& products, bool in_tiles) {
  std::map<std::tuple<int, bool, bool, int>, Task> matmuls;
  for (const Product& product : products) {
    const bool comes = in_tiles && product.comes_from_afar;
    const bool goes = in_tiles && product.goes_afar;
    // What is summed here before it goes has to wait for the others' terms, so it is made a tile
    // later. Then the link starts sooner, and the last matmul leaves it only one trip to make.
    const int turn = product.tile + (goes && product.is_summed_here ? 1 : 0);
    Task& task = matmuls[{product.result.rank, comes, !goes, comes || goes ? turn : 0}];
    task.sources.push_back(product.rows);
    task.destinations.push_back(product.result);
  }
  for (auto& [order, task] : matmuls) {
    const bool is_final = task.destinations.front().buffer == Buffer::output;
    schedule.queue(std::get<0>(order))
        .matmul(std::move(task.sources), std::move(task.destinations), is_final);
  }
}

}  // namespace

Schedule fused_layer(Goal goal, Route route, int tiles, bool whole_tiles) {
  goal.chunks_per_block *= tiles;
  Schedule schedule(std::move(goal));
  Layer layer = divide(schedule, tiles);
  for (Product& product : layer.products) {
    if (!whole_tiles) continue;
    product.comes_from_afar = product.goes_afar = true;
    product.is_summed_here = false;
  }
  // In tiles, each stage has a queue of its own, so that none holds up the matmuls in queue 0.
  int last_queue = 0;
  const auto add_stages = [&](const std::vector<Flow>& flows) {
    for (const auto& stage : route(schedule, flows)) {
      if (!stage.empty()) add_flows(schedule, tiles > 1 ? ++last_queue : 0, stage);
    }
  };
  std::vector<Flow> gathers;
  gathers.reserve(layer.gathers.size());
  for (const auto& [order, gather] : layer.gathers) gathers.push_back(gather);
  add_stages(gathers);
  add_matmuls(schedule, layer.products, tiles > 1);
  add_stages(layer.sums);
  return connect(std::move(schedule));
}

}  // namespace plait
