#pragma once

#include <map>
#include <vector>

#include "algorithms/flow.h"
#include "schedule/limits.h"

namespace plait {

// For algorithms in which ranks pass whole sets of flows to a partner, step by step. It remembers
// where each rank has its value of each flow so far, and writes the sends and receives.
class Holdings {
 public:
  // At first each rank holds its own terms.
  explicit Holdings(Goal goal);

  const std::vector<Flow>& flows() const { return flows_; }
  int ranks() const { return schedule_.goal.ranks; }

  // In this step, `to` adds the value that `from` holds to its own, or else takes it over.
  void add(int from, int to, int flow) { transfers_[{from, to}].push_back({flow, true}); }
  void pass(int from, int to, int flow) { transfers_[{from, to}].push_back({flow, false}); }
  // Carries out those transfers at once, with one message for each pair of ranks.
  void end_step();
  // The sum that `rank` holds is whole: it gets the epilogue and the output's dtype.
  void complete(int rank, int flow);

  // Each rank copies what it holds to its results.
  Schedule finish();

 private:
  struct Transfer {
    int flow;
    bool adds;
  };

  // Scratch for the values in one message, in the formats that `sender` holds them in.
  Slice add_bundle(int rank, int sender, const std::vector<Transfer>& transfers);

  Schedule schedule_;
  SizeLimits limits_;  // scratch for every hop can pass them, though the goal does not
  std::vector<Flow> flows_;
  std::map<std::pair<int, int>, Slice> held_;                       // by rank and flow
  std::map<std::pair<int, int>, std::vector<Transfer>> transfers_;  // by sender and receiver
};

}  // namespace plait
