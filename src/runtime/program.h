#pragma once

#include <array>
#include <vector>

#include "plait/verify.h"
#include "runtime/trades.h"

namespace plait {

inline constexpr int kFormatCount = 3;

// One rank's part of a proved schedule, in the form that the executor runs.
//
// Every message gets window slots of its own, so no sender blocks. A deeper FIFO can only remove
// deadlocks, and the proof against races does not rest on its depth. Within a host the receiver
// reads the sender's slots, after a flag; between hosts the transport fills slots of the receiver.
struct Program {
  // With `lends_arrays`, the transport is given a collective's input and output where it can be.
  Program(const ProvedSchedule& proof, int rank, bool lends_arrays = false);

  struct Chunk {
    Slot slot() const { return {rank, type.format, index}; }

    int rank = 0;
    Buffer buffer = Buffer::scratch;
    ChunkType type;
    int index = 0;  // in the window, among the slots of its format
    Slot traded{};  // where scratch lies in the rounds that trade
    bool is_one_way = false;
  };

  // Slots that follow each other, or a chunk of the input, to or from another host.
  struct Transfer {
    int peer = 0;
    int tag = 0;
    int last_chunk = 0;
    int count = 0;
    // The chunk of the output that a receive may fill itself, unless that lies over the input.
    int landing = -1;
  };

  struct Step {
    enum Kind : uint8_t {
      copy,
      unload,  // a copy from a receive to its landing
      reduce,
      matmul,
      raise,
      await_flag,
      await_arrival,
      send,
      await_sends,  // all that have begun
      await_recv
    };
    Kind kind = copy;
    bool epilogue = false;
    int peer = 0;
    int queue = 0;
    // A flag's step, a transfer, or the first chunk of the sources, which the destinations follow.
    int index = 0;
    int sources = 0;
    int destinations = 0;
  };

  Goal goal;
  int rank;
  std::vector<std::vector<Step>> queues;
  std::vector<Chunk> chunks;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  // These are about all ranks, so all ranks get the same.
  std::array<int, kFormatCount> slots{};  // the most that a window holds of each format
  bool touches_peer_outputs = false;
  bool has_trades = false;
};

}  // namespace plait
