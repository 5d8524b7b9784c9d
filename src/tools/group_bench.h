#pragma once

#include <string>

#include "plait/group.h"
#include "tools/workload.h"

// Checked timings of the operations on a group. Every rank calls them, and gets the same answers.

namespace plait {

// The slowest rank's time for `call`, from a barrier. `prepare` comes before each, and is not
// timed.
Timing time_on_group(const Group& group, FunctionRef<void()> prepare, FunctionRef<void()> call);

// The name in what Group::explain says.
std::string last_algorithm(const Group& group);

struct CollectiveTrial {
  Operation operation = Operation::all_reduce;
  DType dtype = DType::float32;
  ReduceOp op = ReduceOp::sum;
  std::string algorithm;
  bool in_place = false;
  bool shared = false;
};

struct CollectiveOutcome {
  int64_t count = 0;  // of the larger array, rounded down to whole parts
  Timing timing;
  int64_t wrong = 0;  // elements, on all ranks
  std::string algorithm;
};

CollectiveOutcome try_collective(const Group& group, const CollectiveTrial& trial, int64_t bytes);

// Each rank sends to the next and receives from the one before, in one batch. Of the trial, only
// the dtype and the arrays' placement apply.
CollectiveOutcome try_send_recv(const Group& group, const CollectiveTrial& trial, int64_t bytes);

// What turns bytes a second into the rate of one link, as nccl-tests defines its bus bandwidth.
double bus_factor(Operation operation, int ranks);

struct LayerTrial {
  Operation operation = Operation::linear_all_reduce;
  DType dtype = DType::float32;
  std::string algorithm;
};

struct LayerOutcome {
  int64_t rows = 0;  // that each rank multiplied: rounded up to whole parts
  Timing timing;
  bool is_right = false;
  std::string algorithm;
};

// The experts that each rank holds in a trial.
inline constexpr int64_t kTrialExperts = 4;

// The weights are the same on all ranks: [N, K], or for experts [kTrialExperts, N, K].
LayerOutcome try_layer(const Group& group, const LayerTrial& trial, ColdWeights& weights,
                       int64_t rows);

}  // namespace plait
