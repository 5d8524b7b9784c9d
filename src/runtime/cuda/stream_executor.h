#pragma once

#include "runtime/group_state.h"

namespace plait::cuda {

// Of each rank, in GPU memory. A call on a GPU gives it as its `round_bytes`.
inline constexpr int64_t kWindowBytes = 128 * kMiB;

// As Executor::run, for arrays on a GPU: it compares the ranks' headers, enqueues the rounds on the
// calling thread's stream, and returns. While `work` is called, the thread's stream is the one that
// the task is to go on.
void run(GroupState& group, Routine& routine, const Header& header, const Extents& extents,
         const Arrays& arrays, Work& work, int device);

// The same with the tasks of a plain collective.
void run_collective(GroupState& group, Routine& routine, const Header& header,
                    const Extents& extents, const Arrays& arrays, int device);

}  // namespace plait::cuda
