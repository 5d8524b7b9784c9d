#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "runtime/members.h"
#include "runtime/remote.h"

namespace plait {

// Keeps the promise that nothing hangs. Every wait goes through it, and it ends one with an error
// when a rank has died or failed or the time is up. A failure is final, and every rank hears of it.
class Monitor {
 public:
  Monitor(const Members& members, Patience patience);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { leave(); }

  // Throws if the group has failed or been left.
  void begin_call(std::string_view name) {
    call_name_ = name;
    ++call_number_;
    if (is_over_ || board_.has_failure.load(std::memory_order_relaxed)) check_usable();
  }

  // The round that this rank is in, or will be in next. They count from 1.
  uint64_t round() const { return round_; }
  void finish_round() { status_.rounds_finished.store(round_++, std::memory_order_release); }

  // The ranks that a wait is for. In a round, any rank that leaves it unfinished is at fault too.
  struct Wait {
    FunctionRef<std::vector<int>()> awaited;
    bool is_round;
  };
  // Spins, then yields, then sleeps, until `is_ready` holds.
  template <typename Predicate>
  void wait_until(const Predicate& is_ready, const Wait& wait) {
    for (int spin = 0; spin < spins_; ++spin) {
      if (is_ready()) return;
      relax();
    }
    wait_long(is_ready, wait);
  }

  // Tells every rank, and throws "<call>: <cause> (call 17 on this group)".
  [[noreturn]] void fail_call(const std::string& cause);
  // The same for an error in this rank's own call, whose message already names the call.
  [[noreturn]] void refuse(std::string_view message);
  // Tells every rank, unless the group is over already.
  void announce(const std::string& cause) noexcept;
  bool is_over() const { return is_over_; }
  void leave() noexcept;

  // Between threads, a peer's array is freed when that peer fails, so it waits for its guests.
  void begin_visit();
  void end_visit() { status_.is_guest.store(false, std::memory_order_release); }

  // The ranks of this host that have left the group or died.
  std::vector<int> gone_ranks() const;
  bool is_crowded() const { return board_.is_crowded; }
  const Patience& patience() const { return patience_; }
  // Null if all ranks share this host.
  Remote* remote() { return remote_ ? &*remote_ : nullptr; }

 private:
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  void check_usable();
  void wait_long(FunctionRef<bool()> is_ready, const Wait& wait);
  // Throws if a peer has announced a failure of this round or an earlier one.
  void heed_peers();
  std::vector<int> lost_ranks(const Wait& wait, double waited) const;

  const Members& members_;
  Patience patience_;
  Board& board_;
  Status& status_;
  std::optional<Remote> remote_;
  int spins_;
  int generation_ = fork_generation();
  std::string_view call_name_;
  uint64_t call_number_ = 0;
  uint64_t round_ = 1;
  bool is_over_ = false;
  std::string cause_;
};

}  // namespace plait
