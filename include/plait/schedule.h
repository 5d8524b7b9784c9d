#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plait/operation.h"

namespace plait {

// What a schedule is to compute, and where. It fixes the chunks of every rank's input and output.
//
// Those are made of blocks: one for an array that the operation takes whole, and one per rank for
// an array that it scatters or gathers. Each block is cut into `chunks_per_block` chunks.
struct Goal {
  bool operator==(const Goal&) const = default;

  Operation operation = Operation::custom;
  int ranks = 1;
  int chunks_per_block = 1;
  int root = 0;
  // Each rank's host. Empty means that all share one.
  std::vector<int> hosts;
  // The smaller of a rank's input and output is that rank's own block of the larger.
  bool in_place = false;
  // All chunks have one size and one dtype, so any may take the place of any other. Otherwise each
  // has a symbolic extent of its own, and a proof holds for ragged sizes too.
  bool uniform = false;
  // Ranks may touch the input and output of others on their host, as they may any scratch.
  bool shared_arrays = false;
  // The ranks that gather together on a grid, or that hold slices of the same experts.
  int team = 1;
  // On a grid: the ranks that gather together are adjacent.
  bool gather_inner = true;
};

// A symbolic dtype and row width. A call gives them their values.
enum class Format : uint8_t {
  input,    // as the caller's input; an operation that only moves data has no other
  partial,  // an unfinished sum, in the type that accumulates
  output,   // as the caller's output
};

struct ChunkType {
  bool operator==(const ChunkType&) const = default;

  Format format = Format::input;
  int extent = 0;  // a symbol for the number of rows
};

enum class Buffer : uint8_t { input, output, scratch, message };

// Consecutive chunks of one rank's buffer.
//
// A slice of Buffer::message is one message: as a source, the next from `rank` on channel `index`;
// as a destination, the next to it. Each (sender, receiver, channel) is a FIFO.
struct Slice {
  // `length` of its chunks, from `offset` on.
  Slice at(int offset, int length = 1) const { return {rank, buffer, index + offset, length}; }
  bool operator==(const Slice&) const = default;

  int rank = 0;
  Buffer buffer = Buffer::input;
  int index = 0;
  int count = 1;
};

// The next message of `count` chunks from or to `peer`.
inline Slice message(int peer, int count = 1, int channel = 0) {
  return {peer, Buffer::message, channel, count};
}

enum class TaskKind : uint8_t {
  // Every destination gets the one source. To or from a message, this is a send or a receive.
  copy,
  // Every destination gets the sources combined chunk by chunk, in the order listed. The
  // destinations share one format; if all are messages, it is `partial`, or `output` after the
  // epilogue.
  reduce,
  // The sources, stacked, times this rank's weights fill the destinations, stacked. Formats of
  // messages are as for reduce.
  matmul,
  // Raises this rank's signal `tag`, which no other task of the rank may raise.
  signal,
  // Blocks until rank `peer` has raised `tag`. Any number of tasks may wait for one signal.
  wait,
};

// A task starts once all its incoming messages have arrived and all its outgoing FIFOs have room.
struct Task {
  bool operator==(const Task&) const = default;

  TaskKind kind = TaskKind::copy;
  // For reduce and matmul: the sum is complete, so apply the call's epilogue to it (bias,
  // activation and residual, or the division of `avg`).
  bool epilogue = false;
  int peer = 0;
  int tag = 0;
  int line = 0;    // in the file that it came from, or 0
  int label = -1;  // its step's number in that file, if that is not its place in the queue
  std::vector<Slice> sources;
  std::vector<Slice> destinations;
};

// Tasks that run one after another. Different queues run at once.
struct Queue {
  Queue& copy(const Slice& source, std::vector<Slice> destinations);
  Queue& send(const Slice& source, int peer, int channel = 0);
  Queue& recv(const Slice& destination, int peer, int channel = 0);
  Queue& reduce(std::vector<Slice> sources, std::vector<Slice> destinations, bool epilogue = false);
  Queue& matmul(std::vector<Slice> sources, std::vector<Slice> destinations, bool epilogue = false);
  Queue& signal(int tag);
  Queue& wait(int peer, int tag);
  bool operator==(const Queue&) const = default;

  std::vector<Task> tasks;
};

// The calls for which another runtime may pick a schedule. `verify` checks them all.
struct Usage {
  bool operator==(const Usage&) const = default;

  // Both in place and out of place, whichever the goal says.
  bool either_placement = false;
  // If positive, the runtime cuts a task into messages of as many whole chunks as fit in so many
  // bytes, and at least one. A larger call then needs deeper FIFOs.
  int64_t message_bytes = 0;
  // The sizes of the larger of input and output, both included. A max_bytes of 0 is no bound.
  int64_t min_bytes = 0;
  int64_t max_bytes = 0;
};

// One round of a distributed operation: every rank's queues, over a fixed number of chunks.
// It is plain data, and nothing is checked until `verify`.
struct Schedule {
  struct Rank {
    bool operator==(const Rank&) const = default;

    std::vector<Queue> queues;
    std::vector<ChunkType> scratch;
  };

  // One with no tasks. Throws if the goal makes no sense, such as a root that is not a rank.
  explicit Schedule(Goal goal, std::string name = "");

  // All of a rank's input or output chunks.
  Slice input(int rank) const;
  Slice output(int rank) const;
  // New scratch chunks on `rank`, with the extents of `like`, and its formats or the one given.
  Slice add_scratch(int rank, const Slice& like);
  Slice add_scratch(int rank, const Slice& like, Format format);
  // Made on first use. Making a queue invalidates references to the rank's others.
  Queue& queue(int rank, int index = 0);
  bool operator==(const Schedule&) const = default;

  Goal goal;
  std::string name;
  int fifo_depth = 2;  // the messages that a FIFO holds before a sender blocks
  Usage usage;
  std::vector<Rank> ranks;
};

}  // namespace plait
