#include "runtime/monitor.h"

#include <algorithm>
#include <thread>

#include "core/fail.h"

namespace plait {
namespace {

// About as long as a switch to another thread and back would take.
constexpr int kSpins = 400;
// Waking from a sleep takes about 50 us, which after this long is lost in the wait itself.
constexpr double kYieldSeconds = 5e-3;
constexpr double kFirstSleepSeconds = 100e-6;
// A transport cannot wake a sleeper, and may move data only while it is polled.
constexpr double kPollSeconds = 1e-3;
// A remote rank's farewell may overtake the last message that it sent.
constexpr double kOvertakeSeconds = 1;

}  // namespace

Monitor::Monitor(const Members& members, Patience patience)
    : members_(members),
      patience_(std::move(patience)),
      board_(members.segment->board()),
      status_(members.window(members.rank).status),
      spins_(board_.is_crowded || !members.remote.empty() ? 1 : kSpins) {
  if (!members.remote.empty()) remote_.emplace(members);
}

void Monitor::check_usable() {
  if (is_over_) fail("{}: this group can no longer be used: {}", call_name_, cause_);
  heed_peers();
}

void Monitor::wait_long(FunctionRef<bool()> is_ready, const Wait& wait) {
  const Stopwatch watch;
  double next_watch = kWatchSeconds;
  double sleep = kFirstSleepSeconds;
  while (true) {
    if (remote_) remote_->poll();
    if (is_ready()) return;
    heed_peers();
    const double waited = watch.seconds();
    if (waited < kYieldSeconds) {
      std::this_thread::yield();
      continue;
    }
    if (waited >= next_watch) {
      next_watch = waited + kWatchSeconds;
      const std::vector<int> lost = lost_ranks(wait, waited);
      // What a rank did before it went is visible only now.
      if (is_ready()) return;
      heed_peers();
      if (!lost.empty()) fail_call(name_ranks(lost) + " exited or was killed");
      if (patience_.has_run_out(watch)) {
        fail_call(fmt::format("rank {} timed out after {} s, waiting for {}", members_.rank,
                              *patience_.timeout, name_ranks(wait.awaited())));
      }
      try {
        patience_.check();
      } catch (...) {
        announce(fmt::format("rank {} was interrupted", members_.rank));
        throw;
      }
    }
    bool has_become_ready = false;
    members_.segment->sleep(sleep, [&] { return has_become_ready = is_ready(); });
    if (has_become_ready) return;
    sleep = remote_ ? std::min(waited / 200, kPollSeconds) : std::min(2 * sleep, kWatchSeconds);
  }
}

void Monitor::heed_peers() {
  if (board_.has_failure.load(std::memory_order_acquire)) {
    for (const int peer : members_.local) {
      const Status& status = members_.window(peer).status;
      const uint64_t failed_round = status.failed_round.load(std::memory_order_acquire);
      if (failed_round != 0 && failed_round <= round_) fail_call(status.cause.data());
    }
  }
  for (const int peer : members_.remote) {
    const Farewell* farewell = remote_->farewell_of(peer);
    if (farewell != nullptr && farewell->has_failed && farewell->rounds_finished < round_) {
      fail_call(farewell->cause.data());
    }
  }
}

std::vector<int> Monitor::gone_ranks() const {
  std::vector<int> gone;
  for (const int peer : members_.local) {
    const bool has_died =
        members_.lifeline && !members_.segment->is_lifeline_held(members_.index_on_host[peer]);
    if (has_died || members_.window(peer).status.has_left) gone.push_back(peer);
  }
  return gone;
}

std::vector<int> Monitor::lost_ranks(const Wait& wait, double waited) const {
  std::vector<int> lost = gone_ranks();
  for (const int peer : members_.remote) {
    const bool may_be_in_transit = !wait.is_round && waited < kOvertakeSeconds;
    if (remote_->farewell_of(peer) != nullptr && !may_be_in_transit) lost.push_back(peer);
  }
  if (lost.empty()) return lost;
  const std::vector<int> awaited = wait.awaited();
  std::erase_if(lost, [&](int peer) {
    if (!wait.is_round) return std::find(awaited.begin(), awaited.end(), peer) == awaited.end();
    return round_ <= (members_.is_local(peer) ? members_.window(peer).status.rounds_finished.load()
                                              : remote_->farewell_of(peer)->rounds_finished);
  });
  return lost;
}

void Monitor::fail_call(const std::string& cause) {
  announce(cause);
  fail("{}: {} (call {} on this group)", call_name_, cause, call_number_);
}

void Monitor::refuse(std::string_view message) {
  announce(fmt::format("rank {} refused its call: {}", members_.rank, message));
  fail("{} (rank {}, call {} on this group)", message, members_.rank, call_number_);
}

void Monitor::announce(const std::string& cause) noexcept {
  if (is_over_ || generation_ != fork_generation()) return;
  is_over_ = true;
  cause_ = cause;
  status_.cause = cause_of(cause);
  status_.failed_round = round_;
  board_.has_failure = true;
  members_.segment->wake_sleepers();
  if (remote_) remote_->close({round_ - 1, true, status_.cause});
  end_visit();
  for (const int peer : members_.local) {
    while (members_.window(peer).status.is_guest) std::this_thread::yield();
  }
}

void Monitor::leave() noexcept {
  if (generation_ != fork_generation()) return;
  if (!is_over_) {
    is_over_ = true;
    cause_ = "it has been closed";
    if (remote_) remote_->close({.rounds_finished = round_ - 1});
  }
  status_.has_left = true;
}

void Monitor::begin_visit() {
  if (members_.heap) return;  // a heap stays mapped, and is not used again after a failure
  status_.is_guest = true;
  if (board_.has_failure) heed_peers();
}

}  // namespace plait
