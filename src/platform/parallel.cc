#include "platform/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>

#include "core/fail.h"
#include "platform/environment.h"
#include "platform/numa.h"

namespace plait {
namespace {

constexpr int kMaxThreads = 4096;

std::atomic<int> process_threads = 0;
thread_local int thread_rank_threads = 0;

// A child would wait for ever on pool threads that fork does not copy.
void pause_pool() { omp_pause_resource_all(omp_pause_soft); }

// torchrun and mpirun may start ranks that all have the whole host's cores.
int cores_of_this_rank() {
  const int cores = usable_cores();
  if (is_bound()) return cores;
  const auto ranks =
      environment_integer("LOCAL_WORLD_SIZE")
          .value_or(environment_integer("OMPI_COMM_WORLD_LOCAL_SIZE")
                        .value_or(environment_integer("MPI_LOCALNRANKS").value_or(1)));
  return std::max(1, cores / std::max(1, ranks));
}

}  // namespace

int default_threads(int cores) {
  return environment_text("OMP_NUM_THREADS") ? std::min(omp_get_max_threads(), kMaxThreads) : cores;
}

int num_threads() {
  if (thread_rank_threads != 0) return thread_rank_threads;
  if (process_threads == 0) process_threads = default_threads(cores_of_this_rank());
  return process_threads;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail("set_num_threads: the count must be from 1 to {}, not {}", kMaxThreads, count);
  }
  if (thread_rank_threads != 0) {
    thread_rank_threads = count;
  } else {
    process_threads = count;
  }
}

void become_thread_rank(int threads) { thread_rank_threads = threads; }

int nodes_of_rank() {
  const std::span<const Core> cores = cores_of_thread();
  if (cores.front().node == cores.back().node) return 1;
  int nodes = 1;
  for (size_t i = 1; i < cores.size(); ++i) nodes += cores[i].node != cores[i - 1].node ? 1 : 0;
  return std::min(nodes, num_threads());
}

void parallel_for(int parts, FunctionRef<void(int)> body) {
  if (parts <= 1) {
    if (parts == 1) body(0);
    return;
  }
  [[maybe_unused]] static const int registered = pthread_atfork(pause_pool, nullptr, nullptr);
  std::exception_ptr failure;
  const std::span<const Core> cores = cores_of_thread();
  const bool spans_nodes = nodes_of_rank() > 1;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(std::max(parts, num_threads()))
  {
    const int thread = omp_get_thread_num();
    const int threads = omp_get_num_threads();
    // The caller's thread is the user's, and stays free. The others leave it room on the first
    // node.
    if (spans_nodes && thread > 0) keep_to_node(cores, node_of_thread(cores, thread, threads));
    const Range own = parts_of_thread(thread, threads, parts);
    try {
      for (int64_t part = own.begin; part < own.end; ++part) body(static_cast<int>(part));
    } catch (...) {
#pragma omp critical(plait_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace plait
