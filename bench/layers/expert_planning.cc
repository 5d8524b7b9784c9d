// What new expert counts cost one of 8 ranks with 256 experts: checking them, finding each expert's
// rows, and binding the proved schedule.

#include <algorithm>
#include <numeric>
#include <random>

#include "core/fail.h"
#include "ops/layer_shape.h"
#include "plait/algorithms.h"
#include "runtime/patience.h"
#include "tools/workload.h"

int main() {
  using namespace plait;
  constexpr int kRanks = 8;
  constexpr int64_t kExperts = 256;
  constexpr Operation kOperation = Operation::dispatch_linear;
  const Program program(
      prove(make_schedule({.operation = kOperation, .ranks = kRanks}, "one_shot")), 0);
  std::mt19937 random(0);
  std::vector<int64_t> counts(kRanks * kExperts);
  Extents extents{.row_bytes = {8192, 0, 0}, .round_bytes = 8 << 20};
  Routing routing;
  Header header;
  Binding binding;
  std::vector<double> seconds(2000);
  for (double& each : seconds) {
    std::generate(counts.begin(), counts.end(), [&] { return random() % 8; });
    const LayerSizes own{std::reduce(counts.begin(), counts.begin() + kExperts), 4096, 1024,
                         kExperts / kRanks};
    const LayerOptions options{.counts = counts};
    const Stopwatch watch;
    divide_layer(kOperation, {0, kRanks}, own, options, extents, routing, header,
                 [](std::span<const int64_t> words) { return words; });
    bind(program, extents, binding);
    each = watch.seconds();
  }
  const Timing timing = timing_of(seconds);
  fmt::print("{:.1f} us a call, with quartiles {:.0f}% apart\n", timing.median * 1e6,
             timing.spread * 100);
}
