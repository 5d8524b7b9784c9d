#include "tools/limits.h"

#include <algorithm>
#include <cstring>

#include "kernels/memory_probes.h"
#include "kernels/tile_kernel.h"
#include "platform/memory.h"
#include "platform/parallel.h"
#include "runtime/patience.h"

namespace plait {
namespace {

// The shortest of several runs: anything else that the machine does can only add time.
double best_seconds(int runs, int threads, FunctionRef<void(int)> body) {
  double best = 1e9;
  for (int run = 0; run < runs; ++run) {
    const Stopwatch watch;
    parallel_for(threads, body);
    best = std::min(best, watch.seconds());
  }
  return best;
}

double peak_of(std::span<const kernels::TileKernel> kernels, WeightKind kind, int threads) {
  constexpr int64_t kRounds = 200'000;
  const auto kernel = std::find_if(kernels.begin(), kernels.end(),
                                   [kind](const auto& k) { return k.kind == kind; });
  const double seconds = best_seconds(4, threads, [&](int) { kernel->spin(kRounds); });
  return 2.0 * threads * kRounds * static_cast<double>(kernel->spin(1)) / seconds;
}

int64_t share_of(int64_t bytes, int threads) {
  return round_up(std::max<int64_t>(ceil_div(bytes, threads), 1), 4 * kKiB);
}

std::byte* share_in(const std::shared_ptr<void>& memory, int64_t share_bytes, int thread) {
  return static_cast<std::byte*>(memory.get()) + thread * share_bytes;
}

// Each thread touches its own share first, so that it lies on that thread's node.
std::shared_ptr<void> allocate_shares(int64_t share_bytes, int threads) {
  std::shared_ptr<void> memory = allocate(share_bytes * threads);
  parallel_for(threads, [&](int thread) {
    std::memset(share_in(memory, share_bytes, thread), 0, share_bytes);
  });
  return memory;
}

}  // namespace

LimitMeter::LimitMeter(int threads)
    : threads_(threads),
      share_bytes_(share_of(std::max<int64_t>(256, 32 * threads) * kMiB, threads)),
      memory_(allocate_shares(share_bytes_, threads)) {
  for (int i = 0; i < 3; ++i) sample();
}

void LimitMeter::sample() {
  const auto keep = [](double& best, double rate) { best = std::max(best, rate); };
  keep(best_.float_operations, peak_of(kernels::float_kernels(), WeightKind::float32, threads_));
  keep(best_.int8_operations, peak_of(kernels::integer_kernels(), WeightKind::int8, threads_));
  keep(best_.int4_operations, peak_of(kernels::integer_kernels(), WeightKind::int4, threads_));
  keep(best_.read_bytes, reading_rate(share_bytes_ * threads_));
}

// Of reading so many bytes again and again.
double LimitMeter::reading_rate(int64_t footprint) const {
  const int64_t bytes = std::min(share_of(footprint, threads_), share_bytes_);
  // Enough for the first pass, which fills the caches, and the threads' start not to count.
  const int64_t passes = ceil_div(16 * kMiB, bytes);
  const int runs = bytes < share_bytes_ ? 2 : 1;
  double seconds = 1e9;
  for (const int streams : {1, 4, 8}) {
    const auto read = [&](int thread) {
      for (int64_t pass = 0; pass < passes; ++pass) {
        kernels::read_streams(share_in(memory_, share_bytes_, thread), bytes, streams);
      }
    };
    seconds = std::min(seconds, best_seconds(runs, threads_, read));
  }
  return static_cast<double>(bytes * passes * threads_) / seconds;
}

double LimitMeter::least_seconds(const Demand& demand) const {
  const auto reading = [&](int64_t bytes, int64_t footprint) {
    const bool is_cached = footprint < share_bytes_ * threads_;
    return static_cast<double>(bytes) /
           std::max(best_.read_bytes, is_cached ? reading_rate(footprint) : 0);
  };
  return std::max(demand.operations / (best_.*demand.rate),
                  reading(demand.x_bytes, demand.x_bytes) +
                      reading(demand.weight_bytes, demand.weight_footprint));
}

Limits measure_limits(int threads) {
  LimitMeter meter(threads);
  for (const Stopwatch watch; watch.seconds() < 1;) meter.sample();
  return meter.best();
}

double measure_scaling_rate(int threads, int64_t bytes) {
  const int64_t share_bytes = share_of(bytes, threads);
  const std::shared_ptr<void> memory = allocate_shares(share_bytes, threads);
  const int runs = static_cast<int>(std::clamp<int64_t>(64 * kMiB / share_bytes, 5, 100));
  const double seconds = best_seconds(runs, threads, [&](int thread) {
    kernels::scale_in_place(reinterpret_cast<float*>(share_in(memory, share_bytes, thread)),
                            share_bytes / 4, 0.5F);
  });
  return static_cast<double>(share_bytes * threads) / seconds;
}

}  // namespace plait
