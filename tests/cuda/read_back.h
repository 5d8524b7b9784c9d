#pragma once

#include <map>

#include "runtime/cuda/lowering.h"

// What the ranks enqueue, as a schedule again. Its scratch is the windows' slots, its queues are
// the streams, and its messages have no channels, since NCCL matches them by their order alone.

namespace plait::cuda {

enum class Reading {
  // All streams run at once and a send need not wait. This has the fewest orderings, so it shows
  // races and wrong results.
  loose,
  // A rank runs one operation at a time, in the order enqueued, and a send waits until its receive
  // has begun. This has the most, so it shows deadlocks.
  strict,
};

class ReadBack {
 public:
  ReadBack(const std::vector<Lowered>& ranks, Reading reading)
      : schedule(ranks.front().program.goal), ranks_(ranks), reading_(reading) {
    for (const Lowered& rank : ranks) {
      for (const Program::Chunk& chunk : rank.program.chunks) {
        if (chunk.buffer != Buffer::scratch) continue;
        auto& scratch = schedule.ranks[chunk.rank].scratch;
        const std::array slot{chunk.rank, static_cast<int>(chunk.type.format), chunk.index};
        if (places_.emplace(slot, scratch.size()).second) scratch.push_back(chunk.type);
      }
    }
    schedule.fifo_depth = 1 << 20;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      schedule.queue(rank, reading == Reading::loose ? kStreamCount - 1 : 0);
      for (const StreamOp& operation : ranks[rank].operations) add(rank, operation);
    }
  }

  Schedule schedule;

 private:
  Slice slice_of(const Program::Chunk& chunk, int back = 0) const {
    if (chunk.buffer != Buffer::scratch) return {chunk.rank, chunk.buffer, chunk.index};
    return {chunk.rank, chunk.buffer,
            places_.at({chunk.rank, static_cast<int>(chunk.type.format), chunk.index - back})};
  }

  void add(int rank, const StreamOp& operation) {
    const Program& program = ranks_[rank].program;
    Queue& queue = schedule.queue(rank, reading_ == Reading::loose ? operation.stream : 0);
    if (operation.kind == StreamOp::record) {
      queue.signal(operation.mark);
    } else if (operation.kind == StreamOp::wait) {
      queue.wait(operation.peer, operation.mark);
    } else if (operation.kind == StreamOp::exchange) {
      add_exchange(program, operation, queue);
    } else {
      const Program::Step& step = operation.step;
      Task& task = queue.tasks.emplace_back();
      task.kind = step.kind == Program::Step::copy     ? TaskKind::copy
                  : step.kind == Program::Step::reduce ? TaskKind::reduce
                                                       : TaskKind::matmul;
      task.epilogue = step.epilogue;
      for (int i = 0; i < step.sources + step.destinations; ++i) {
        (i < step.sources ? task.sources : task.destinations)
            .push_back(slice_of(program.chunks[step.index + i]));
      }
    }
  }

  void add_exchange(const Program& program, const StreamOp& group, Queue& queue) const {
    // An empty message on a channel of its own says that a receive has begun.
    const Slice nothing{program.rank, Buffer::scratch, 0, 0};
    if (reading_ == Reading::strict) {
      for (const int each : group.receives) queue.send(nothing, program.receives[each].peer, 1);
      for (const int each : group.sends) queue.recv(nothing, program.sends[each].peer, 1);
    }
    const auto add_all = [&](const Program::Transfer& transfer, auto send_or_recv) {
      for (int back = transfer.count; back-- > 0;) {
        (queue.*send_or_recv)(slice_of(program.chunks[transfer.last_chunk], back), transfer.peer,
                              0);
      }
    };
    for (const int each : group.sends) add_all(program.sends[each], &Queue::send);
    for (const int each : group.receives) add_all(program.receives[each], &Queue::recv);
  }

  const std::vector<Lowered>& ranks_;
  Reading reading_;
  std::map<std::array<int, 3>, int> places_;  // by rank, format and slot
};

}  // namespace plait::cuda
