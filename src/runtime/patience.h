#pragma once

#include <chrono>
#include <functional>
#include <optional>

namespace plait {

// The clock of one wait.
class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// How often a long wait looks for dead ranks, interrupts and its time-out.
inline constexpr double kWatchSeconds = 0.02;

// What may end a wait, other than its success.
struct Patience {
  bool has_run_out(const Stopwatch& watch) const { return timeout && watch.seconds() > *timeout; }

  std::optional<double> timeout;
  // Called now and then during a long wait. It throws to end it.
  std::function<void()> check = [] {};
};

}  // namespace plait
