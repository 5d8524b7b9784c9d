#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "schedule/goal.h"

namespace plait {

// Arithmetic is modulo 2^64 on scrambled numbers, so no two different sums agree by accident.
inline uint64_t scramble(uint64_t x) {
  for (int round = 0; round < 3; ++round) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15 + 1;
  return x;
}

inline int array_room(const Schedule& schedule) {
  return schedule.goal.ranks * schedule.goal.chunks_per_block;
}

inline uint64_t first_value(int rank, int position) { return scramble(rank * 100'003 + position); }

inline uint64_t times_weights(uint64_t value, int rank) { return value * (scramble(~rank) | 1); }

inline uint64_t with_epilogue(uint64_t value) { return scramble(value); }

// Where a slice starts in its rank's memory.
inline int position_of(const Schedule& schedule, const Slice& slice) {
  const int room = array_room(schedule);
  if (slice.buffer == Buffer::scratch) return 3 * room + slice.index;
  if (slice.buffer == Buffer::input) return room + slice.index;
  if (!schedule.goal.in_place) return 2 * room + slice.index;
  return room + slice.index - in_place_shift(schedule.goal, slice.rank);
}

// Runs a schedule one task at a time, with one number for each chunk. Operands must be in bounds.
class Interpreter {
 public:
  struct Cursor {
    int rank;
    const std::vector<Task>* tasks;
    size_t next = 0;
  };

  Interpreter(const Schedule& schedule, size_t fifo_depth);

  const std::vector<Cursor>& queues() const { return queues_; }
  // The queue's next task, if it can run now.
  const Task* runnable(size_t queue);
  void step(size_t queue);

  bool has_ended(int rank) const;
  bool has_leftovers() const;
  // Whether a task met operands of unequal sizes or types.
  bool has_mismatch() const { return has_mismatch_; }
  uint64_t value_at(const Slice& chunk) const;

 private:
  struct Chunk {
    uint64_t value;
    ChunkType type;
  };
  using Chunks = std::vector<Chunk>;

  Chunks read(int rank, const Slice& slice);
  void write(int rank, const Slice& slice, const Chunk* chunks);
  void convert(const Task& task, Chunks& result);
  void check_width(int rank, const Slice& slice, const Chunk& chunk);

  const Schedule& schedule_;
  size_t fifo_depth_;
  std::vector<Cursor> queues_;
  std::vector<std::vector<uint64_t>> memory_;
  std::map<std::tuple<int, int, int>, std::deque<Chunks>> fifos_;
  std::set<std::pair<int, int>> raised_;
  std::set<std::pair<int, int>> awaited_;
  bool has_mismatch_ = false;
};

inline Interpreter::Interpreter(const Schedule& schedule, size_t fifo_depth)
    : schedule_(schedule), fifo_depth_(fifo_depth), memory_(schedule.goal.ranks) {
  for (int rank = 0; rank < schedule.goal.ranks; ++rank) {
    for (const Queue& queue : schedule.ranks[rank].queues) queues_.push_back({rank, &queue.tasks});
    const int size = 3 * array_room(schedule) + chunk_count(schedule, rank, Buffer::scratch);
    for (int i = 0; i < size; ++i) memory_[rank].push_back(first_value(rank, i));
  }
}

inline const Task* Interpreter::runnable(size_t queue) {
  const auto& [rank, tasks, next] = queues_[queue];
  if (next == tasks->size()) return nullptr;
  const Task& task = (*tasks)[next];
  if (task.kind == TaskKind::wait && !raised_.contains({task.peer, task.tag})) return nullptr;
  for (const Slice& slice : task.sources) {
    if (slice.buffer != Buffer::message) continue;
    const size_t needed = std::count(task.sources.begin(), task.sources.end(), slice);
    if (fifos_[{slice.rank, rank, slice.index}].size() < needed) return nullptr;
  }
  for (const Slice& slice : task.destinations) {
    if (slice.buffer != Buffer::message) continue;
    const size_t needed = std::count(task.destinations.begin(), task.destinations.end(), slice);
    if (fifos_[{rank, slice.rank, slice.index}].size() + needed > fifo_depth_) return nullptr;
  }
  return &task;
}

inline void Interpreter::check_width(int rank, const Slice& slice, const Chunk& chunk) {
  const Goal& goal = schedule_.goal;
  has_mismatch_ |= chunk.type.format == Format::input &&
                   input_width_symbol(goal, rank) != input_width_symbol(goal, slice.rank);
}

inline Interpreter::Chunks Interpreter::read(int rank, const Slice& slice) {
  Chunks chunks;
  if (slice.buffer == Buffer::message) {
    std::deque<Chunks>& fifo = fifos_[{slice.rank, rank, slice.index}];
    chunks = std::move(fifo.front());
    fifo.pop_front();
    has_mismatch_ |= std::ssize(chunks) != slice.count;
    chunks.resize(slice.count);
    return chunks;
  }
  for (int i = 0; i < slice.count; ++i) {
    chunks.push_back(
        {value_at(slice.at(i)), chunk_type(schedule_, slice.rank, slice.buffer, slice.index + i)});
    check_width(rank, slice, chunks.back());
    has_mismatch_ |= chunks.back().type.format != chunks.front().type.format;
  }
  return chunks;
}

inline void Interpreter::write(int rank, const Slice& slice, const Chunk* chunks) {
  for (int i = 0; i < slice.count; ++i) check_width(rank, slice, chunks[i]);
  if (slice.buffer == Buffer::message) {
    fifos_[{rank, slice.rank, slice.index}].emplace_back(chunks, chunks + slice.count);
    return;
  }
  for (int i = 0; i < slice.count; ++i) {
    has_mismatch_ |=
        chunks[i].type != chunk_type(schedule_, slice.rank, slice.buffer, slice.index + i);
    memory_[slice.rank][position_of(schedule_, slice) + i] = chunks[i].value;
  }
}

inline void Interpreter::convert(const Task& task, Chunks& result) {
  Format format = message_format(schedule_.goal, task.epilogue);
  for (const Slice& slice : task.destinations) {
    if (slice.buffer == Buffer::message || is_fused(schedule_.goal.operation)) continue;
    format = chunk_type(schedule_, slice.rank, slice.buffer, slice.index).format;
  }
  for (Chunk& chunk : result) {
    chunk.type.format = format;
    if (task.epilogue) chunk.value = with_epilogue(chunk.value);
  }
}

inline void Interpreter::step(size_t queue) {
  const int rank = queues_[queue].rank;
  const Task& task = (*queues_[queue].tasks)[queues_[queue].next++];
  if (task.kind == TaskKind::signal) raised_.emplace(rank, task.tag);
  if (task.kind == TaskKind::wait) awaited_.emplace(task.peer, task.tag);
  if (task.sources.empty()) return;

  const bool multiplies = task.kind == TaskKind::matmul;
  Chunks result;
  for (const Slice& source : task.sources) {
    const Chunks chunks = read(rank, source);
    for (size_t i = 0; i < chunks.size(); ++i) {
      if (is_fused(schedule_.goal.operation) && task.kind != TaskKind::copy) {
        has_mismatch_ |= chunks[i].type.format != (multiplies ? Format::input : Format::partial);
      }
      if (multiplies) {
        result.push_back({times_weights(chunks[i].value, rank), chunks[i].type});
      } else if (i == result.size()) {
        result.push_back(chunks[i]);
      } else {
        result[i].value += chunks[i].value;
        has_mismatch_ |= result[i].type.extent != chunks[i].type.extent;
      }
    }
  }
  if (task.kind != TaskKind::copy) convert(task, result);
  const Chunk* next = result.data();
  for (const Slice& destination : task.destinations) {
    write(rank, destination, next);
    if (multiplies) next += destination.count;
  }
}

inline bool Interpreter::has_ended(int rank) const {
  return std::all_of(queues_.begin(), queues_.end(), [&](const Cursor& queue) {
    return queue.rank != rank || queue.next == queue.tasks->size();
  });
}

inline bool Interpreter::has_leftovers() const {
  return raised_ != awaited_ || std::any_of(fifos_.begin(), fifos_.end(),
                                            [](const auto& fifo) { return !fifo.second.empty(); });
}

inline uint64_t Interpreter::value_at(const Slice& chunk) const {
  return memory_[chunk.rank][position_of(schedule_, chunk)];
}

}  // namespace plait
