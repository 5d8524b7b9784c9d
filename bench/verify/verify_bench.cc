// The verifier's speed: on the built-in schedules of 8 ranks, on a ring of 256 ranks as a file,
// and on a ring of 1,024 in memory.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

#include "core/fail.h"
#include "core/function_ref.h"
#include "plait/algorithms.h"
#include "plait/formats.h"
#include "plait/msccl.h"
#include "plait/verify.h"
#include "runtime/patience.h"
#include "tools/workload.h"

namespace plait {
namespace {

double median_seconds(int runs, FunctionRef<void()> action) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run) {
    const Stopwatch watch;
    action();
    times.push_back(watch.seconds());
  }
  return timing_of(times).median;
}

Schedule ring(int ranks) {
  return make_schedule({.operation = Operation::all_reduce, .ranks = ranks}, "ring");
}

double steps_in(const Schedule& schedule) {
  size_t steps = 0;
  for (const Schedule::Rank& rank : schedule.ranks) {
    for (const Queue& queue : rank.queues) steps += queue.tasks.size();
  }
  return static_cast<double>(steps);
}

void time_built_ins() {
  std::vector<std::pair<double, std::string>> times;
  for (int operation = 1; operation < kOperationCount; ++operation) {
    const Goal goal{.operation = static_cast<Operation>(operation), .ranks = 8};
    for (const std::string_view name : algorithms_for(goal)) {
      const Schedule schedule = make_schedule(goal, name);
      times.emplace_back(median_seconds(21, [&] { prove(schedule); }),
                         fmt::format("{} {}", name_of(goal.operation), name));
    }
  }
  std::sort(times.begin(), times.end());
  fmt::print("prove, {} built-in schedules of 8 ranks: median {:.0f} us, slowest {:.0f} us ({})\n",
             times.size(), times[times.size() / 2].first * 1e6, times.back().first * 1e6,
             times.back().second);
}

void time_file(std::string_view format, const std::string& text, double steps) {
  const double seconds = median_seconds(5, [&] {
    if (!verify(parse_schedule(text).schedule).ok()) fail("the ring is not sound");
  });
  fmt::print("parse and verify, ring of 256 ranks as {}: {:.3f} s, {:.0f} steps a second\n", format,
             seconds, steps / seconds);
}

void time_large_ring() {
  Schedule schedule = ring(1024);
  const double steps = steps_in(schedule);
  const double seconds = median_seconds(1, [&] { prove(std::move(schedule)); });
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("prove, ring of 1,024 ranks ({:.0f} steps): {:.2f} s, peak memory {} MiB\n", steps,
             seconds, usage.ru_maxrss / 1024);
}

}  // namespace
}  // namespace plait

int main() try {
  plait::time_built_ins();
  const plait::Schedule ring = plait::ring(256);
  plait::time_file("XML", plait::to_msccl_xml(ring), plait::steps_in(ring));
  plait::time_file("JSON", plait::to_json(ring), plait::steps_in(ring));
  plait::time_large_ring();
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
