#include "plait/plan.h"

#include <list>

#include "core/fail.h"

namespace plait {

struct Plan::State {
  State(Group group, Operation operation, const TensorView& x)
      : group(std::move(group)), operation(operation), shape(x.shape), dtype(x.dtype) {}

  void keep(std::span<const int64_t>& values) {
    values = kept.emplace_back(values.begin(), values.end());
  }

  // The first call must not write to the caller's arrays, so it gets ones like them.
  static std::optional<Tensor> stand_in_for(const std::optional<TensorView>& out) {
    return out ? std::optional(empty(out->shape, out->dtype, out->device)) : std::nullopt;
  }

  Group group;
  Operation operation;
  Dims shape;
  DType dtype;
  int root = 0;
  std::string algorithm;
  std::list<std::vector<int64_t>> kept;
  CollectiveOptions collective;
  LayerOptions layer;
  std::optional<PackedWeight> packed;
  std::optional<WeightView> w;
  std::optional<Tensor> result;
  std::optional<Tensor> second;
};

Plan::Plan(Group group, Operation operation, const TensorView& x, int root,
           const CollectiveOptions& options)
    : state_(std::make_shared<State>(std::move(group), operation, x)) {
  State& plan = *state_;
  CollectiveOptions& own = plan.collective = options;
  plan.root = root;
  own.algorithm = plan.algorithm = options.algorithm;
  for (auto* values : {&own.counts, &own.displacements, &own.send_counts, &own.recv_counts,
                       &own.send_displacements, &own.recv_displacements}) {
    plan.keep(*values);
  }
  const std::optional<Tensor> stand_in = State::stand_in_for(options.out);
  own.out = stand_in;
  plan.result = plan.group.collective(operation, x, root, own);
  if (options.out) plan.result = Tensor(*options.out);
}

Plan::Plan(Group group, Operation operation, const TensorView& x, const WeightView& w,
           const LayerOptions& options)
    : state_(std::make_shared<State>(std::move(group), operation, x)) {
  State& plan = *state_;
  LayerOptions& own = plan.layer = options;
  plan.w = w.packed != nullptr ? WeightView(plan.packed.emplace(*w.packed)) : w;
  own.algorithm = plan.algorithm = options.algorithm;
  plan.keep(own.counts);
  const std::optional<Tensor> stand_in = State::stand_in_for(options.out);
  own.out = stand_in;
  own.second_out.reset();
  const LayerResult first = plan.group.layer(operation, x, w, own);
  plan.result = options.out ? Tensor(*options.out) : Tensor(first);
  plan.second = options.second_out ? Tensor(*options.second_out) : first.second;
  own.second_out = plan.second;
}

std::optional<LayerResult> Plan::run(const TensorView& x, const std::optional<TensorView>& out) {
  State& plan = *state_;
  if (x.shape != plan.shape || x.dtype != plan.dtype) {
    plan.group.refuse(fmt::format("{}: x is {} {} but the plan is for {} {}",
                                  name_of(plan.operation), name_of(x.dtype), to_string(x.shape),
                                  name_of(plan.dtype), to_string(plan.shape)));
  }
  std::optional<TensorView>& target = plan.w ? plan.layer.out : plan.collective.out;
  target = out ? out : std::optional<TensorView>(plan.result);
  std::optional<Tensor> result =
      plan.w ? Tensor(plan.group.layer(plan.operation, x, *plan.w, plan.layer))
             : plan.group.collective(plan.operation, x, plan.root, plan.collective);
  if (!result) return std::nullopt;
  if (!out && plan.result) result->owner = plan.result->owner;
  return LayerResult{std::move(*result), plan.second};
}

}  // namespace plait
