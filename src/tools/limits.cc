#include "tools/limits.h"

#include <chrono>
#include <cstring>

#include "kernels/instruction_sets.h"
#include "kernels/tile_kernel.h"
#include "platform/memory.h"
#include "platform/parallel.h"

namespace plait {
namespace {

// The shortest of several runs: anything else that the machine does can only add time.
double best_seconds(int runs, int threads, FunctionRef<void(int)> body) {
  double best = 1e9;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    parallel_for(threads, body);
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

double peak_of(std::span<const kernels::TileKernel> kernels, WeightKind kind, int threads) {
  constexpr int64_t kRounds = 200'000;
  const auto kernel = std::find_if(kernels.begin(), kernels.end(),
                                   [kind](const auto& k) { return k.kind == kind; });
  const double seconds = best_seconds(20, threads, [&](int) { kernel->spin(kRounds); });
  return 2.0 * threads * kRounds * static_cast<double>(kernel->spin(1)) / seconds;
}

// Each thread touches its own share first, so that it lies on that thread's node.
class SharedOutMemory {
 public:
  SharedOutMemory(int threads, int64_t bytes)
      : share_bytes(round_up(ceil_div(bytes, threads), 4 * kKiB)),
        memory_(allocate(share_bytes * threads)) {
    parallel_for(threads, [&](int thread) { std::memset(share(thread), 0, share_bytes); });
  }
  void* share(int thread) const {
    return static_cast<std::byte*>(memory_.get()) + thread * share_bytes;
  }

  const int64_t share_bytes;

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace

double Limits::operations_for(DType x_dtype, WeightKind kind, bool quantises_x) const {
  if (x_dtype != DType::int8 && !quantises_x) return float_operations;
  return kind == WeightKind::int4 ? int4_operations : int8_operations;
}

double Limits::seconds_for(int64_t rows, DType x_dtype, const PackedWeight& w) const {
  const kernels::Weights& weights = w.weights();
  if (rows == 0 || weights.experts == 0) return 0;
  const auto operations = static_cast<double>(2 * rows * weights.columns * weights.depth);
  return std::max(
      operations / operations_for(x_dtype, w.kind(), weights.format.quantises_x),
      static_cast<double>(w.bytes()) / static_cast<double>(weights.experts) / read_bytes);
}

Limits measure_limits(int threads) {
  Limits limits{.float_operations = peak_of(kernels::float_kernels(), WeightKind::float32, threads),
                .int8_operations = peak_of(kernels::integer_kernels(), WeightKind::int8, threads),
                .int4_operations = peak_of(kernels::integer_kernels(), WeightKind::int4, threads)};
  const SharedOutMemory memory(threads, std::max<int64_t>(256, 32 * threads) * kMiB);
  for (const int streams : {1, 4, 8}) {
    const double seconds = best_seconds(5, threads, [&](int thread) {
      kernels::read_streams(memory.share(thread), memory.share_bytes, streams);
    });
    limits.read_bytes =
        std::max(limits.read_bytes, static_cast<double>(memory.share_bytes * threads) / seconds);
  }
  return limits;
}

double measure_scaling_rate(int threads, int64_t bytes) {
  const SharedOutMemory memory(threads, bytes);
  const int runs = static_cast<int>(std::clamp<int64_t>(64 * kMiB / memory.share_bytes, 5, 100));
  const double seconds = best_seconds(runs, threads, [&](int thread) {
    kernels::scale_in_place(static_cast<float*>(memory.share(thread)), memory.share_bytes / 4,
                            0.5F);
  });
  return static_cast<double>(memory.share_bytes * threads) / seconds;
}

}  // namespace plait
