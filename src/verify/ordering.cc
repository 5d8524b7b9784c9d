#include "verify/ordering.h"

#include <algorithm>
#include <array>
#include <limits>

namespace plait {
namespace {

// Full vector clocks would take memory for every pair of task and queue. So only the queues that
// are asked about get a component, and each pass over the tasks carries a cache line of them.
constexpr int kLanesPerPass = 16;

// How many tasks of each lane have ended before a node ends.
using Clock = std::array<int, kLanesPerPass>;

// The nodes in running order, and then each rank's return, with their predecessors' positions.
struct Positions {
  Positions(const Graph& graph, const std::vector<int>& order)
      : of_node(order.size() + graph.schedule.ranks.size()) {
    const auto start_next = [&](int node) {
      of_node[node] = static_cast<int>(first_edge.size());
      first_edge.push_back(static_cast<int>(edges.size()));
    };
    for (const int node : order) {
      start_next(node);
      graph.for_each_predecessor(node, [&](int earlier) { edges.push_back(of_node[earlier]); });
    }
    for (int rank = 0; rank < std::ssize(graph.schedule.ranks); ++rank) {
      start_next(return_of(graph, rank));
      for (int i = graph.first_lane[rank]; i < graph.first_lane[rank + 1]; ++i) {
        const Graph::Lane& lane = graph.lanes[i];
        if (lane.end > lane.begin) edges.push_back(of_node[lane.end - 1]);
      }
    }
    first_edge.push_back(static_cast<int>(edges.size()));
  }

  std::vector<int> of_node;
  std::vector<int> first_edge;
  std::vector<int> edges;
};

// The lanes of one pass, their questions, and the positions between which the answers lie.
struct Pass {
  std::vector<int> lanes;
  std::vector<int> questions;
  int first = std::numeric_limits<int>::max();
  int last = 0;
};

void advance_clocks(const Graph& graph, const Positions& positions, const Pass& pass,
                    std::vector<Clock>& clocks) {
  clocks.assign(pass.last - pass.first + 1, {});
  for (size_t component = 0; component < pass.lanes.size(); ++component) {
    const Graph::Lane& lane = graph.lanes[pass.lanes[component]];
    for (int node = lane.begin; node < lane.end; ++node) {
      const int at = positions.of_node[node];
      if (at >= pass.first && at <= pass.last) {
        clocks[at - pass.first][component] = node - lane.begin + 1;
      }
    }
  }
  for (int at = pass.first; at <= pass.last; ++at) {
    Clock clock = clocks[at - pass.first];
    for (int edge = positions.first_edge[at]; edge < positions.first_edge[at + 1]; ++edge) {
      if (positions.edges[edge] < pass.first) continue;
      const Clock& earlier = clocks[positions.edges[edge] - pass.first];
      for (int i = 0; i < kLanesPerPass; ++i) clock[i] = std::max(clock[i], earlier[i]);
    }
    clocks[at - pass.first] = clock;
  }
}

}  // namespace

void decide(const Graph& graph, const std::vector<int>& order, std::vector<Precedence>& questions) {
  if (questions.empty()) return;
  const Positions positions(graph, order);
  std::vector<int> slots(graph.lanes.size(), kNone);
  for (const Precedence& question : questions) slots[graph.nodes[question.earlier].lane] = 0;
  std::vector<Pass> passes;
  for (int lane = 0, used = 0; lane < std::ssize(slots); ++lane) {
    if (slots[lane] == kNone) continue;
    if (used % kLanesPerPass == 0) passes.emplace_back();
    passes.back().lanes.push_back(lane);
    slots[lane] = used++;
  }
  for (int i = 0; i < std::ssize(questions); ++i) {
    Pass& pass = passes[slots[graph.nodes[questions[i].earlier].lane] / kLanesPerPass];
    pass.questions.push_back(i);
    pass.first = std::min(pass.first, positions.of_node[questions[i].earlier]);
    pass.last = std::max(pass.last, positions.of_node[questions[i].later]);
  }

  std::vector<Clock> clocks;
  for (const Pass& pass : passes) {
    advance_clocks(graph, positions, pass, clocks);
    for (const int i : pass.questions) {
      Precedence& question = questions[i];
      const Clock& clock = clocks[positions.of_node[question.later] - pass.first];
      const int component = slots[graph.nodes[question.earlier].lane] % kLanesPerPass;
      question.holds = clock[component] > graph.step_of(question.earlier);
    }
  }
}

}  // namespace plait
