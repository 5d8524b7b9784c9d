#pragma once

namespace plait {

// The threads that the calling rank's kernels use. The default is OMP_NUM_THREADS where that is
// set, and otherwise the rank's share of the cores that the process may use.
int num_threads();

// Sets them for the calling rank: a thread of `spawn`, or else the process. No result's bits
// depend on it. Throws unless 1 <= count <= 4096.
void set_num_threads(int count);

}  // namespace plait
