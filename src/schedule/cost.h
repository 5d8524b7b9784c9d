#pragma once

#include <array>
#include <vector>

#include "plait/machine.h"
#include "plait/schedule.h"

namespace plait {

// The size of a call, taking all chunks to have equal rows.
struct ChunkCost {
  std::array<double, 3> bytes{};  // of one chunk, by Format
  double flops = 0;               // of a matmul over one chunk
};

// Times are in seconds. Tasks are numbered by rank, queue and step, as in a Graph.
struct Timeline {
  struct Span {
    double start = -1;  // negative if the task can never run
    double end = -1;
  };

  std::vector<Span> tasks;
  std::vector<int> critical_path;  // each task in it is what held up the next
  double total = 0;
};

// Predicts one round of a schedule, sound or not.
//
// A rank runs one task at a time, whichever was ready first. A task pays for each operand's bytes:
// at the link's rate, and its latency once, for a peer's slice, and otherwise at the memory's. A
// matmul pays for its flops too. A signal takes a latency to reach a peer. A message travels while
// its ranks go on; between hosts it waits its turn on the one link of each. FIFOs never fill.
Timeline predict(const Schedule& schedule, const Machine& machine, const ChunkCost& chunk);

}  // namespace plait
