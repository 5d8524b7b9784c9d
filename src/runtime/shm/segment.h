#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/arithmetic.h"
#include "platform/descriptor.h"
#include "runtime/header.h"

// The memory that a group's ranks on one host share. It is an anonymous file, so it has no name
// that could be left behind, and only the pages that are touched exist. Here ranks go by their
// index on the host.

namespace plait {

inline constexpr int kMaxQueuesOfRank = 1024;
inline constexpr int kMaxRanksOfHost = 1024;
inline constexpr int64_t kHalfBytes = 12 * kMiB;
inline constexpr int64_t kMailboxBytes = 4 * kMiB;

// Two cache lines, since prefetchers fetch them in pairs.
inline constexpr size_t kApart = 2 * kCacheLine;

// How far a queue has come: the round, and the step within it.
using Flag = std::atomic<uint64_t>;

// The part of a rank's window that serves every other round.
struct Half {
  alignas(kApart) Header header;
  alignas(kApart) std::array<Flag, kMaxQueuesOfRank> later_flags;
  // Next to the scratch, so that a small message comes along with its flag.
  alignas(4096) Flag first_flag;
  alignas(kCacheLine) std::array<std::byte, kHalfBytes> scratch;

  Flag& flag(int queue) { return queue == 0 ? first_flag : later_flags[queue]; }
};

// The text of a failure, ended by a zero.
using Cause = std::array<char, 1000>;

inline Cause cause_of(std::string_view text) {
  // Cut between two characters, so that it stays UTF-8.
  size_t size = std::min(text.size(), sizeof(Cause) - 1);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  Cause cause{};
  text.copy(cause.data(), size);
  return cause;
}

// What peers read when a wait has grown long.
struct Status {
  alignas(kApart) std::atomic<uint64_t> rounds_finished;
  std::atomic<bool> has_left;
  std::atomic<bool> is_guest;          // may be touching its peers' arrays
  std::atomic<uint64_t> failed_round;  // 0, or the first round that cannot succeed
  Cause cause;                         // written before failed_round
};

struct Window {
  Status status;
  std::array<Half, 2> halves;
  alignas(4096) std::array<std::byte, kMailboxBytes> mailboxes;
};
static_assert(sizeof(Window) < 32 * kMiB);

struct alignas(4096) Board {
  std::atomic<bool> has_failure;
  bool is_crowded;  // the host has more ranks than they have cores
  alignas(kApart) std::atomic<uint32_t> sleepers;
  std::atomic<uint32_t> doorbell;
};

class Segment {
 public:
  // A new one, all zeros.
  Segment(int ranks, bool is_crowded);
  // One that another process made.
  Segment(int ranks, Descriptor file);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  Board& board() const { return *board_; }
  Window& window(int index) const { return reinterpret_cast<Window*>(board_ + 1)[index]; }
  const Descriptor& file() const { return file_; }

  // A lock that the system releases when its holder dies, however it dies. It moves with the
  // descriptor, so one process can take it for another.
  Descriptor make_lifeline(int index) const;
  bool is_lifeline_held(int index) const;

  // Sleeps until `wake_sleepers` or the time is up, unless `is_ready` holds already.
  template <typename Predicate>
  void sleep(double seconds, const Predicate& is_ready) const {
    const uint32_t rung = board_->doorbell;
    ++board_->sleepers;
    if (!is_ready()) wait_for_doorbell(rung, seconds);
    --board_->sleepers;
  }
  // Call it after raising a flag. It has no fence, which would cost every signal, so it can miss a
  // rank that is just falling asleep: a wait's first sleep must be short.
  void wake_sleepers() const {
    if (board_->sleepers.load(std::memory_order_relaxed) != 0) ring_doorbell();
  }

 private:
  void wait_for_doorbell(uint32_t rung, double seconds) const;
  void ring_doorbell() const;

  Descriptor file_;
  size_t bytes_;
  Board* board_;
};

// An anonymous file of that size.
Descriptor make_memory_file(int64_t bytes);

// Maps all of it, for reading and writing.
void* map_memory_file(const Descriptor& file, size_t bytes);

}  // namespace plait
