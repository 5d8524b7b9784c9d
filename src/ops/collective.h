#pragma once

#include "ops/parts.h"
#include "plait/support.h"
#include "runtime/collective_work.h"
#include "runtime/group_state.h"

namespace plait {

inline Engine engine_of(const GroupState& group, const TensorView& x) {
  if (x.is_on_gpu()) return Engine::cuda;
  return group.members.remote.empty() ? Engine::shared_memory : Engine::mpi;
}

// One rank's call of a collective: checked, and with dense arrays for a schedule to run on.
class Collective {
 public:
  Collective(GroupState& group, Operation operation, const TensorView& x, int root,
             const CollectiveOptions& options);

  // By the planner's choice, or by the algorithm that the options name.
  std::optional<Tensor> run_built_in();
  std::optional<Tensor> run(const ProvedSchedule& proof);

 private:
  void work_out_form(const TensorView& x, int root, DType out_dtype);
  void place_output();
  void place_input(const TensorView& x);
  std::byte* reserve(Workspace& kept, Scratch& on_gpu, int64_t bytes) const;
  int64_t own_block_offset() const;
  bool lies_in_place() const;
  void copy_input_aside();
  void find_shared_arrays(Need& need);
  Routine& choose_routine();
  void execute(Routine& routine);
  void run_padded(Routine& routine);
  std::optional<Tensor> finish();

  GroupState& group_;
  Operation operation_;
  const CollectiveOptions& options_;
  CallForm& form_;
  std::optional<Tensor> made_;  // the result, if there is no `out`
  Arrays arrays_;
  bool is_in_place_ = false;
  bool has_copied_input_ = false;
  int device_;
  Scratch gpu_input_copy_;
  Scratch gpu_output_copy_;
};

}  // namespace plait
