#include "runtime/cuda/watchdog.h"

#include <fmt/core.h>

#include "plait/error.h"

namespace plait::cuda {
namespace {

// Long enough for a round whose ranks all took part to end by itself.
constexpr double kGraceSeconds = 1;

void pause(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace

Watchdog::Watchdog(const GroupState& group, Flags& flags, Network* network)
    : group_(group),
      flags_(flags),
      network_(network),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

std::string Watchdog::reason_to_end(const Stopwatch& standstill) const {
  const Patience& patience = group_.monitor.patience();
  if (patience.has_run_out(standstill)) {
    return fmt::format("the GPU of rank {} timed out after {} s in an earlier call",
                       group_.members.rank, *patience.timeout);
  }
  if (standstill.seconds() < kGraceSeconds) return "";
  for (const int peer : group_.members.local) {
    const Status& status = group_.members.window(peer).status;
    if (status.failed_round != 0) return status.cause.data();
  }
  std::vector<int> gone = group_.monitor.gone_ranks();
  std::erase(gone, group_.members.rank);
  if (!gone.empty()) return name_ranks(gone) + " exited or was killed";
  try {
    if (network_ != nullptr) network_->is_ready();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void Watchdog::watch(const std::stop_token& stop) {
  const std::atomic_ref state(flags_.state);
  Stopwatch standstill;
  while (cause_.empty()) {
    if (stop.stop_requested()) return;
    pause(kWatchSeconds);
    // Each round overwrites the note that this leaves.
    uint32_t seen = Flags::in_round;
    state.compare_exchange_strong(seen, Flags::seen_in_round);
    if (seen == Flags::seen_in_round) {
      cause_ = reason_to_end(standstill);
    } else {
      standstill = {};
    }
  }
  has_stepped_in_ = true;
  // Aborting waits for the streams, which may wait for flags.
  const std::jthread aborter([this] {
    if (network_ != nullptr) network_->abort();
  });
  const auto raise_all = [](auto& words) {
    for (uint32_t& word : words) std::atomic_ref(word).store(1, std::memory_order_relaxed);
  };
  while (!stop.stop_requested()) {
    raise_all(flags_.has_ended);
    raise_all(flags_.has_begun);
    raise_all(flags_.signals);
    pause(state == Flags::idle ? kWatchSeconds : 100e-6);
  }
}

}  // namespace plait::cuda
