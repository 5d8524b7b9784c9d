#pragma once

#include "core/function_ref.h"
#include "plait/threads.h"

namespace plait {

// Runs body(0) ... body(parts - 1), each on a thread of its own where OpenMP grants that many, so a
// part must never wait for another. One part runs inline. The first exception is thrown again. On
// several NUMA nodes, parts go to them in order.
void parallel_for(int parts, FunctionRef<void(int)> body);

// The NUMA nodes that the calling rank's threads are spread over.
int nodes_of_rank();

// The default of num_threads() for a rank that has this many cores to itself.
int default_threads(int cores);

// Gives the calling thread a thread count apart from the process's: it is a rank of its own.
void become_thread_rank(int threads);

}  // namespace plait
