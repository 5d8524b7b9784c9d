#include "platform/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <exception>

#include "core/fail.h"
#include "platform/environment.h"
#include "platform/topology.h"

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

void parallel_for(int parts, FunctionRef<void(int)> body) {
  if (parts <= 1) {
    if (parts == 1) body(0);
    return;
  }
  [[maybe_unused]] static const int registered = pthread_atfork(pause_pool, nullptr, nullptr);
  std::exception_ptr failure;
#pragma omp parallel num_threads(parts)
  for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
    try {
      body(part);
    } catch (...) {
#pragma omp critical(plait_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace plait
