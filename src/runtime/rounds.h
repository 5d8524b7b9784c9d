#pragma once

#include <vector>

#include "runtime/monitor.h"

namespace plait {

// The round protocol, which keeps one call from disturbing the next whatever the schedule.
//
// Rounds alternate between the two halves of every window. A rank posts its header, checks a peer's
// header before it touches that peer's data, and ends no round until it has seen all headers. So no
// rank gets two rounds ahead, and a half is written again only when everybody is done with it.
class Rounds {
 public:
  Rounds(const Members& members, Monitor& monitor);

  // Only the first round of a call has a header to compare; the later ones follow from it.
  void begin(const Header* header);
  // Returns once all ranks have begun this round.
  void end();

  std::byte* scratch_of(int rank) const { return half_of(rank).scratch.data(); }

  // Whether paired slots have each other's place in this round. Small rounds take turns of their
  // own, or one between two large ones would undo the trade.
  bool take_turn_to_trade(bool is_large) { return trades_[base_ >> kStepBits & 1][is_large] ^= 1; }

  // Shows that this rank's queue has passed `step`, which counts from 1.
  void raise(int queue, uint32_t step) {
    if (queue != 0) post();
    is_posted_ = true;
    half_of(members_.rank).flag(queue).store(base_ + step, std::memory_order_release);
    members_.segment->wake_sleepers();
  }
  // Shows that this rank is in the round. It waits until there is a need, since the first signal
  // does the same, and a peer that watches the flag makes every store to it cost a round trip.
  void post() {
    if (!is_posted_) raise(0, 0);
  }

  // Whether the peer is in this round. Throws if its header differs.
  bool has_arrived(int peer) { return arrived_in_[peer] == base_ || look_for(peer); }
  bool has_raised(int peer, int queue, uint32_t step) {
    return half_of(peer).flag(queue).load(std::memory_order_acquire) >= base_ + step &&
           has_arrived(peer);
  }

  // Waits within the round. `blocked_on` is blamed at a time-out if no rank is missing.
  template <typename Predicate>
  void wait_until(const Predicate& is_ready, const int& blocked_on) {
    post();
    const auto awaited = [&] { return missing_or(blocked_on); };
    const auto is_ready_or_throws = [&] {
      if (is_ready()) return true;
      // A peer that is in another call may never raise the flag that is awaited.
      has_arrived(next_to_check_);
      if (++next_to_check_ == members_.size()) next_to_check_ = 0;
      return false;
    };
    monitor_.wait_until(is_ready_or_throws, {awaited, true});
  }

  // Between rounds: whether a peer on this host has begun the next, and so waits for this rank.
  bool is_ahead(int peer) const {
    const uint64_t round = monitor_.round();
    return windows_[peer] != nullptr && windows_[peer]->halves[round & 1].first_flag.load(
                                            std::memory_order_acquire) >= round << kStepBits;
  }

  static constexpr int kStepBits = 20;

 private:
  Half& half_of(int rank) const { return windows_[rank]->halves[base_ >> kStepBits & 1]; }
  bool look_for(int peer);
  std::vector<int> missing_or(int blocked_on);

  const Members& members_;
  Monitor& monitor_;
  std::vector<Window*> windows_;      // null for a remote rank
  std::vector<uint64_t> arrived_in_;  // the `base_` of the last round that a peer was seen in
  const Header* header_ = nullptr;
  uint64_t base_ = 0;  // a flag's value at the start of this round
  bool is_posted_ = false;
  int next_to_check_ = 0;
  std::array<std::array<bool, 2>, 2> trades_{};  // by half and size
};

}  // namespace plait
