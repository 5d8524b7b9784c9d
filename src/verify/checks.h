#pragma once

#include <string>
#include <vector>

#include "schedule/cells.h"
#include "schedule/graph.h"
#include "verify/findings.h"

// The verifier's passes, in the order in which they run. Each relies on those before it.

namespace plait {

// A schedule in one placement. `goal` is the schedule's own, but for `in_place`.
struct Subject {
  const Graph& graph;
  const Goal& goal;
  const Cells& cells;
};

// Every task's operands are in bounds, within reach and of equal counts; each FIFO end has one
// queue; each signal is raised once.
void check_structure(const Subject& subject, Findings& findings);

// No queue blocks for ever, at any size that `usage` allows. Returns the tasks in an order in which
// they can run, all of them if deeper FIFOs would let them.
std::vector<int> check_progress(const Graph& graph, const Usage& usage, Findings& findings,
                                std::vector<std::string>& warnings);

// Nothing sent or signalled is left over for the next round.
void check_leftovers(const Graph& graph, Findings& findings);

// Out of place, no task writes the input.
void check_input_is_kept(const Subject& subject, Findings& findings);

// Operands agree in extent and format.
struct Types {
  std::vector<Format> results;      // of each node
  std::vector<int> first_chunk;     // of each port's message, in `messages`
  std::vector<ChunkType> messages;  // of every chunk sent
};
Types check_types(const Subject& subject, const std::vector<int>& order, Findings& findings);

// Accesses to one cell are ordered unless all read, and no peer touches a rank's arrays after it
// has returned. Returns whether that is so.
bool check_races(const Subject& subject, const std::vector<int>& order, Findings& findings);

// Every output chunk ends as the goal defines it.
struct ResultFacts {
  bool canonical = true;
  bool has_epilogue = false;
};
ResultFacts check_results(const Subject& subject, const std::vector<int>& order, const Types& types,
                          Findings& findings);

}  // namespace plait
