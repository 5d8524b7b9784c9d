#pragma once

#include <array>
#include <atomic>
#include <string>
#include <thread>

#include "runtime/cuda/links.h"

namespace plait::cuda {

inline constexpr int kMaxGpusOfHost = 64;

// The words that a process's streams wait for. A peer's stream sets one to 1, and the waiting
// stream sets it back to 0, so every round has the same operations and a graph can repeat them.
// They lie in the host's shared memory, where the watchdog reaches them whatever the GPU is doing.
struct Flags {
  enum State : uint32_t { idle, in_round, seen_in_round };

  uint32_t state;
  // By the peer's index on the host. Each of the two is set only after the other was seen, and so
  // never before its last value was taken.
  std::array<uint32_t, kMaxGpusOfHost> has_ended;
  std::array<uint32_t, kMaxGpusOfHost> has_begun;
  std::array<uint32_t, kMaxMarks> signals;
};

// A stream cannot time out. When a round has stood still for the group's time-out, or for a second
// after a rank has failed or gone, this thread ends all its waits. Its results are then undefined,
// and the next call throws.
class Watchdog {
 public:
  Watchdog(const GroupState& group, Flags& flags, Network* network);

  // Null until it has stepped in.
  const std::string* cause() const { return has_stepped_in_ ? &cause_ : nullptr; }

 private:
  void watch(const std::stop_token& stop);
  std::string reason_to_end(const Stopwatch& standstill) const;

  const GroupState& group_;
  Flags& flags_;
  Network* network_;
  std::string cause_;
  std::atomic<bool> has_stepped_in_ = false;
  std::jthread thread_;
};

}  // namespace plait::cuda
