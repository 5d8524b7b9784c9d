// Running a schedule that the user wrote or imported.

#include <algorithm>

#include "core/fail.h"
#include "ops/array_forms.h"
#include "ops/collective.h"
#include "schedule/goal.h"

namespace plait {
namespace {

bool writes_input(const Schedule::Rank& rank) {
  for (const Queue& queue : rank.queues) {
    for (const Task& task : queue.tasks) {
      for (const Slice& slice : task.destinations) {
        if (slice.buffer == Buffer::input) return true;
      }
    }
  }
  return false;
}

}  // namespace

std::optional<Tensor> Collective::run(const ProvedSchedule& proof) {
  const Goal& goal = proof.schedule().goal;
  if (goal.ranks != group_.members.size()) {
    fail("run: the schedule is for {} ranks but the group has {}", goal.ranks,
         group_.members.size());
  }
  if (!options_.algorithm.empty()) fail("run: the schedule is the algorithm, so it takes no other");
  if ((goal.uniform || goal.in_place || operation_ == Operation::custom) &&
      form_.header.dtype != form_.header.out_dtype) {
    fail("run: this schedule's input and output have one dtype, so out_dtype must be {}",
         name_of(form_.header.dtype));
  }
  if (options_.op == ReduceOp::avg && !proof.has_epilogue()) {
    fail("run: op=avg needs a schedule that marks each finished sum with the epilogue");
  }
  const auto [routine, digest] = group_.planner.adopt(proof);
  form_.shape.reset();  // from here on the form is not a built-in call's
  form_.header.schedule = digest;
  const Schedule::Rank& own = proof.schedule().ranks[group_.members.rank];
  if (is_in_place_ || (operation_ == Operation::custom && writes_input(own))) copy_input_aside();
  // Such a schedule need not write all of its output.
  if (operation_ == Operation::custom) {
    zero_bytes_on(device_, arrays_.own.output, form_.output_bytes);
  }

  const std::vector<int64_t>& blocks = form_.extents.block_rows;
  const bool is_even = blocks.front() % goal.chunks_per_block == 0 &&
                       std::equal(blocks.begin() + 1, blocks.end(), blocks.begin());
  const bool needs_copy = goal.in_place || (goal.uniform && !is_even);
  if (goal.shared_arrays) {
    Need need;
    find_shared_arrays(need);
    if (need.sharing != Sharing::all || needs_copy) {
      fail(
          "run: a schedule with shared arrays must be out of place, needs every rank's x and out "
          "from group.empty, and if it is uniform, a size that its chunks divide");
    }
  }
  if (needs_copy) {
    run_padded(routine);
  } else {
    execute(routine);
  }
  return finish();
}

// In a copy whose blocks are padded to whole chunks of one size, and lie as the goal wants them.
void Collective::run_padded(Routine& routine) {
  const Goal& goal = routine.executor.program().goal;
  const int rank = group_.members.rank;
  const Extents given = form_.extents;
  const Arrays::Place arrays = arrays_.own;
  const int64_t size = arrays_.input_stride;
  const int64_t block = round_up(
      *std::max_element(given.block_rows.begin(), given.block_rows.end()), goal.chunks_per_block);
  const int inputs = block_count(goal, rank, Buffer::input);
  const int outputs = block_count(goal, rank, Buffer::output);
  const Tensor copy = empty({goal.in_place ? std::max(inputs, outputs) : inputs + outputs, block},
                            form_.header.dtype, device_);
  zero_bytes_on(device_, copy.as<std::byte>(), copy.bytes());
  const int shift = goal.in_place ? in_place_shift(goal, rank) / goal.chunks_per_block : -inputs;
  arrays_.own = {copy.as<std::byte>() + std::max(shift, 0) * block * size,
                 copy.as<std::byte>() + std::max(-shift, 0) * block * size};

  const auto move_blocks = [&](Buffer buffer) {
    const bool is_input = buffer == Buffer::input;
    const std::vector<int64_t>& starts = is_input ? given.input_starts : given.output_starts;
    int64_t start = 0;
    for (int i = 0; i < (is_input ? inputs : outputs); ++i) {
      const int64_t count = given.block_rows[block_symbol(goal, rank, buffer, i)];
      if (!starts.empty()) start = starts[i];
      if (is_input) {
        copy_bytes_on(device_, arrays_.own.input + i * block * size, arrays.input + start * size,
                      count * size);
      } else {
        copy_bytes_on(device_, arrays.output + start * size, arrays_.own.output + i * block * size,
                      count * size);
      }
      start += count;
    }
  };
  if (form_.reads_x) move_blocks(Buffer::input);
  std::fill(form_.extents.block_rows.begin(), form_.extents.block_rows.end(), block);
  form_.extents.input_starts.clear();
  form_.extents.output_starts.clear();
  execute(routine);
  if (form_.has_output) move_blocks(Buffer::output);
  arrays_.own = arrays;
}

}  // namespace plait
