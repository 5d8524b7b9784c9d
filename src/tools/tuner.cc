#include "tools/tuner.h"

#include <cstring>

#include "core/fail.h"
#include "kernels/tuning.h"
#include "ops/linear_arguments.h"
#include "plait/threads.h"

namespace plait {
namespace {

using kernels::Tiling;

// A smaller gain is within the noise of most machines.
constexpr double kLeastGain = 1.02;

// The model's choice comes first. For each kernel, one block size at a time is changed.
std::vector<Tiling> candidates_for(const kernels::Problem& problem, int threads) {
  const kernels::Platform platform = kernels::host_platform(threads);
  const int64_t segments = kernels::segments_of(problem).count;
  std::vector<Tiling> candidates;
  const auto add = [&](Tiling tiling) {
    tiling.slab_rows = std::clamp<int64_t>(tiling.slab_rows, 1, problem.rows);
    tiling.block_rows = std::clamp<int64_t>(tiling.block_rows, 1, tiling.slab_rows);
    tiling.block_segments = std::clamp<int64_t>(tiling.block_segments, 1, segments);
    tiling.block_columns =
        std::min({round_up(tiling.block_columns, kernels::kWidestTile),
                  round_up(problem.columns, kernels::kWidestTile), kernels::kMostBlockColumns});
    if (std::find(candidates.begin(), candidates.end(), tiling) == candidates.end()) {
      candidates.push_back(tiling);
    }
  };
  add(kernels::choose_tiling(problem, platform));
  for (const kernels::TileKernel* kernel : kernels::tile_kernels()) {
    if (!kernels::can_run(*kernel, problem)) continue;
    const Tiling base = kernels::choose_tiling(problem, platform, *kernel);
    add(base);
    for (const auto size : {&Tiling::slab_rows, &Tiling::block_rows, &Tiling::block_columns,
                            &Tiling::block_segments}) {
      for (const int64_t quarters : {1, 2, 8, 16}) {
        Tiling changed = base;
        changed.*size = ceil_div(base.*size * quarters, 4);
        add(changed);
      }
    }
  }
  return candidates;
}

}  // namespace

std::vector<TunedCandidate> tune_linear(ColdWeights& weights, const TuneOptions& options) {
  const Dims& shape = weights.values().shape;
  const Tensor x = random_array({options.rows, shape[1]}, options.x_dtype, 2);
  const Tensor out = empty({options.rows, shape[0]}, DType::float32);
  const LinearOptions call = options_for(x, out);
  const WeightView w = weights.next();
  const LinearArguments arguments("tune", x, w, call);
  const kernels::Problem problem{&arguments.weights(), x.dtype, options.rows, shape[0]};
  const int threads = kernels::threads_for(kernels::cost_of(problem), num_threads());
  const std::vector<Tiling> tilings = candidates_for(problem, threads);
  const auto run = [&](int index) { linear_with_tiling(x, weights.next(), call, &tilings[index]); };

  const Tensor expected = empty(out.shape, out.dtype);
  linear(x, w, options_for(x, expected));
  if (!is_product(expected, x, weights.values(), weights.quantises_x())) {
    fail("tune: linear gave a wrong result");
  }
  const int count = static_cast<int>(tilings.size());
  for (int index = 0; index < count; ++index) {
    std::memset(out.data, 0xFF, out.bytes());
    run(index);
    if (std::memcmp(out.data, expected.data, out.bytes()) != 0) {
      fail("tune: a tiling of {} changed the result", kernels::name_of(*tilings[index].kernel));
    }
  }

  const std::vector<Timing> timings = time_in_turn(count, options.seconds / count, run);
  std::vector<TunedCandidate> results;
  int chosen = 0;
  for (int index = 0; index < count; ++index) {
    const Tiling& tiling = tilings[index];
    results.push_back({kernels::name_of(*tiling.kernel), tiling.slab_rows, tiling.block_rows,
                       tiling.block_columns, tiling.block_segments, timings[index], index == 0});
    const double to_beat = std::min(timings[0].median / kLeastGain, timings[chosen].median);
    if (timings[index].median < to_beat) chosen = index;
  }
  results[chosen].is_chosen = true;
  if (options.saves) kernels::save_tiling(problem, threads, tilings[chosen]);
  std::stable_sort(results.begin(), results.end(),
                   [](const auto& a, const auto& b) { return a.timing.median < b.timing.median; });
  return results;
}

}  // namespace plait
