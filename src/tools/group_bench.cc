#include "tools/group_bench.h"

#include <algorithm>

#include "runtime/patience.h"

namespace plait {

Timing time_on_group(const Group& group, FunctionRef<void()> prepare, FunctionRef<void()> call) {
  const auto time_calls = [&](int64_t calls) {
    std::vector<double> seconds(calls);
    for (double& each : seconds) {
      prepare();
      group.barrier();
      const Stopwatch watch;
      call();
      each = watch.seconds();
    }
    const TensorView all(seconds.data(), {calls});
    group.all_reduce(all, {.op = ReduceOp::max, .out = all});
    return seconds;
  };
  constexpr double kSeconds = 0.2;
  const double calls = std::clamp(kSeconds / time_calls(2).back(), 5.0, 2000.0);
  return timing_of(time_calls(static_cast<int64_t>(calls)));
}

std::string last_algorithm(const Group& group) {
  const std::string words = group.explain();
  const size_t first = words.find(": ") + 2;
  return words.substr(first, words.find_first_of(" :", first) - first);
}

}  // namespace plait
