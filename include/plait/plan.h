#pragma once

#include <vector>

#include "plait/group.h"

namespace plait {

// A call that is prepared once and then run many times, with no allocation.
//
// Making one is a call of the operation on every rank, into arrays of the plan's own: it checks the
// arguments, proves and binds the schedule, and sizes the workspaces. The plan keeps copies of the
// counts. The weight and the options' arrays must outlive it, and are read anew by each run.
class Plan {
 public:
  Plan(Group group, Operation operation, const TensorView& x, int root = 0,
       const CollectiveOptions& options = {});
  Plan(Group group, Operation operation, const TensorView& x, const WeightView& w,
       const LayerOptions& options = {});

  // x has the shape and dtype that the plan was made for. The result is `out`, else the options'
  // `out`, else the plan's own array, which the next run overwrites.
  std::optional<LayerResult> run(const TensorView& x, const std::optional<TensorView>& out = {});

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace plait
