#pragma once

#include "plait/schedule.h"
#include "schedule/graph.h"

namespace plait {

// What an output chunk must hold: a sum of `terms` terms. Term i is input chunk `chunk` of rank
// `rank + i * stride`, and in a layer times the weights of rank `weights + i * stride`.
struct Definition {
  bool operator==(const Definition&) const = default;

  int rank = 0;
  int chunk = 0;
  int weights = kNone;
  int terms = 1;
  int stride = 1;
};

// Whether the goal says what this rank's output must be.
bool has_result(const Goal& goal, int rank);

Definition define(const Goal& goal, int rank, int output_chunk);

}  // namespace plait
