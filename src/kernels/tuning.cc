#include "kernels/tuning.h"

#include <atomic>
#include <bit>
#include <list>
#include <mutex>

#include "kernels/instruction_sets.h"
#include "kernels/tuning_file.h"
#include "platform/environment.h"
#include "platform/topology.h"

namespace plait::kernels {
namespace {

std::mutex loading;
// Never freed, as another thread may be reading it.
std::atomic<const TuningTable*> loaded = nullptr;

const TuningTable& table_in_use() {
  if (const TuningTable* table = loaded.load(std::memory_order_acquire)) return *table;
  const std::lock_guard lock(loading);
  static auto& all_loaded = *new std::list<TuningTable>;
  if (loaded == nullptr) loaded = &all_loaded.emplace_back(read_tuning_file(tuning_path(), true));
  return *loaded;
}

TuningKey key_of(const Problem& problem, int threads) {
  const Weights& w = *problem.weights;
  return {.kind = w.format.kind,
          .packed = w.packed,
          .transposed = !w.packed && w.depth_stride != w.element_size(),
          .integer_sums = problem.has_integer_sums(),
          .group_size = w.format.group_size,
          .rows = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(problem.rows))),
          .columns = problem.columns,
          .depth = w.depth,
          .threads = threads};
}

}  // namespace

std::string tuning_path() {
  std::optional<std::string> cache = environment_text("XDG_CACHE_HOME");
  if (!cache || !cache->starts_with('/')) {
    const auto home = environment_text("HOME");
    if (!home) return "";
    cache = *home + "/.cache";
  }
  std::string name = host_topology().cpu_model + "-" + std::string(instruction_set_in_use());
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  return *cache + "/plait/tuning-" + name + ".json";
}

Tiling tiling_for(const Problem& problem, int threads) {
  if (const TuningTable& table = table_in_use(); !table.empty()) {
    const auto found = table.find(key_of(problem, threads));
    if (found != table.end() && can_run(*found->second.kernel, problem)) return found->second;
  }
  return choose_tiling(problem, host_platform(threads));
}

void save_tiling(const Problem& problem, int threads, const Tiling& tiling) {
  add_to_tuning_file(tuning_path(), key_of(problem, threads), tiling);
  forget_tunings();
}

void forget_tunings() { loaded = nullptr; }

}  // namespace plait::kernels
