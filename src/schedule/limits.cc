#include "schedule/limits.h"

#include "core/fail.h"
#include "schedule/goal.h"

namespace plait {
namespace {

void add(int64_t& total, int64_t count, int64_t limit, std::string_view what) {
  if (count > limit - total) fail("the schedule is past the limit of {} {}", limit, what);
  total += count;
}

}  // namespace

SizeLimits::SizeLimits(const Goal& goal) {
  check_goal(goal);
  for (int rank = 0; rank < goal.ranks; ++rank) {
    for (const Buffer buffer : {Buffer::input, Buffer::output}) {
      add_chunks(int64_t{block_count(goal, rank, buffer)} * goal.chunks_per_block);
    }
  }
  // Only a grid has more products than chunks. Each must be an operand, and the verifier names them
  // all even for a schedule that has none.
  if (goal.operation == Operation::all_gather_linear_reduce_scatter &&
      int64_t{goal.ranks} * goal.ranks * goal.chunks_per_block > kMaxOperandChunks) {
    fail("the goal's products are past the limit of {} chunks in all operands", kMaxOperandChunks);
  }
}

void SizeLimits::add_chunks(int64_t count) { add(chunks_, count, kMaxChunks, "chunks"); }

void SizeLimits::add_queues(int64_t count) { add(queues_, count, kMaxAllQueues, "queues"); }

void SizeLimits::add_task(const Task& task) {
  add(tasks_, 1, kMaxTasks, "tasks");
  for (const auto* operands : {&task.sources, &task.destinations}) {
    for (const Slice& slice : *operands) {
      add(operand_chunks_, std::max(slice.count, 1), kMaxOperandChunks, "chunks in all operands");
    }
  }
}

void check_size(const Goal& goal) { const SizeLimits limits(goal); }

void check_size(const Schedule& schedule) {
  SizeLimits limits(schedule.goal);
  if (std::ssize(schedule.ranks) != schedule.goal.ranks) {
    fail("the schedule has {} ranks, but its goal has {}", schedule.ranks.size(),
         schedule.goal.ranks);
  }
  for (const Schedule::Rank& rank : schedule.ranks) {
    limits.add_chunks(std::ssize(rank.scratch));
    limits.add_queues(std::ssize(rank.queues));
    for (const Queue& queue : rank.queues) {
      for (const Task& task : queue.tasks) limits.add_task(task);
    }
  }
}

}  // namespace plait
