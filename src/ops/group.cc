#include "plait/group.h"

#include "core/fail.h"
#include "ops/collective.h"

namespace plait {

int Group::rank() const { return state_->members.rank; }
int Group::size() const { return state_->members.size(); }
const std::vector<int>& Group::hosts() const { return state_->members.hosts; }
std::string Group::explain() const { return state_->planner.explain(); }
int64_t Group::proof_count() const { return state_->planner.proofs(); }
void Group::close() const { state_->close(); }

void Group::refuse(std::string_view message) const {
  state_->call(message.substr(0, message.find(':')), [&] { fail("{}", message); });
  __builtin_unreachable();
}

Tensor Group::empty(const Dims& shape, DType dtype) const {
  return state_->call("empty", [&] {
    const std::shared_ptr<Heap>& heap = state_->members.heap;
    if (!heap) return plait::empty(shape, dtype);  // threads can read any array
    Tensor tensor(TensorView(nullptr, dtype, shape));
    tensor.owner = heap->allocate(tensor.bytes());
    tensor.data = tensor.owner.get();
    return tensor;
  });
}

void Group::barrier() const {
  GroupState& group = *state_;
  group.call("barrier", [&] {
    // Its schedule has no tasks: a round ends only when every rank has begun it.
    const Header header{.operation = Operation::barrier};
    group.rounds.begin(&header);
    group.rounds.end();
  });
}

std::optional<Tensor> Group::collective(Operation operation, const TensorView& x, int root,
                                        const CollectiveOptions& options) const {
  return state_->call(name_of(operation), [&] {
    if (operation <= Operation::barrier || is_fused(operation)) {
      fail("{} is not a collective on an array", name_of(operation));
    }
    return Collective(*state_, operation, x, is_rooted(operation) ? root : 0, options)
        .run_built_in();
  });
}

std::optional<Tensor> Group::run(const ProvedSchedule& schedule, const TensorView& x,
                                 const CollectiveOptions& options) const {
  return state_->call("run", [&] {
    const Goal& goal = schedule.schedule().goal;
    if (goal.operation == Operation::barrier || is_fused(goal.operation)) {
      fail("run: it takes schedules of collectives on an array, not of {}",
           name_of(goal.operation));
    }
    return Collective(*state_, goal.operation, x, goal.root, options).run(schedule);
  });
}

Tensor Group::all_reduce(const TensorView& x, const CollectiveOptions& options) const {
  return *collective(Operation::all_reduce, x, 0, options);
}

std::optional<Tensor> Group::reduce(const TensorView& x, int root,
                                    const CollectiveOptions& options) const {
  return collective(Operation::reduce, x, root, options);
}

Tensor Group::reduce_scatter(const TensorView& x, const CollectiveOptions& options) const {
  return *collective(Operation::reduce_scatter, x, 0, options);
}

Tensor Group::all_gather(const TensorView& x, const CollectiveOptions& options) const {
  return *collective(Operation::all_gather, x, 0, options);
}

Tensor Group::broadcast(const TensorView& x, int root, const CollectiveOptions& options) const {
  return *collective(Operation::broadcast, x, root, options);
}

Tensor Group::scatter(const TensorView& x, int root, const CollectiveOptions& options) const {
  return *collective(Operation::scatter, x, root, options);
}

std::optional<Tensor> Group::gather(const TensorView& x, int root,
                                    const CollectiveOptions& options) const {
  return collective(Operation::gather, x, root, options);
}

Tensor Group::all_to_all(const TensorView& x, const CollectiveOptions& options) const {
  return *collective(Operation::all_to_all, x, 0, options);
}

LayerResult Group::linear_all_reduce(const TensorView& x, const WeightView& w,
                                     const LayerOptions& options) const {
  return layer(Operation::linear_all_reduce, x, w, options);
}

LayerResult Group::linear_reduce_scatter(const TensorView& x, const WeightView& w,
                                         const LayerOptions& options) const {
  return layer(Operation::linear_reduce_scatter, x, w, options);
}

LayerResult Group::all_gather_linear(const TensorView& x, const WeightView& w,
                                     const LayerOptions& options) const {
  return layer(Operation::all_gather_linear, x, w, options);
}

LayerResult Group::all_gather_linear_reduce_scatter(const TensorView& x, const WeightView& w,
                                                    const LayerOptions& options) const {
  return layer(Operation::all_gather_linear_reduce_scatter, x, w, options);
}

LayerResult Group::dispatch_linear(const TensorView& x, const WeightView& experts,
                                   const LayerOptions& options) const {
  return layer(Operation::dispatch_linear, x, experts, options);
}

LayerResult Group::linear_combine(const TensorView& x, const WeightView& experts,
                                  const LayerOptions& options) const {
  return layer(Operation::linear_combine, x, experts, options);
}

}  // namespace plait
