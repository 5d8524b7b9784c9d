#pragma once

#include <vector>

#include "runtime/program.h"

// From a proved schedule to what each rank enqueues on its CUDA streams in one round. It is a pure
// function, and its tests read the result back as a schedule and prove that.
//
// All ranks' operations are listed in one order in which they could run, and each rank enqueues its
// own in that order. So every record is enqueued before its waits, NCCL sees the same order of
// transfers on all ranks, and nothing deadlocks even if a GPU runs its streams one after another.

namespace plait::cuda {

// A schedule's first queue has the matmuls, and its others overlap them.
inline constexpr int kCallerStream = 0;
inline constexpr int kSideStream = 1;
inline constexpr int kNetworkStream = 2;
inline constexpr int kStreamCount = 3;

struct StreamOp {
  enum Kind : uint8_t {
    work,      // `step`: a copy, reduce or matmul
    record,    // this rank's mark `mark`; they count up from 0
    wait,      // for that mark of `peer`, which may be this rank
    exchange,  // one NCCL group, with at most one transfer to and one from each peer
  };
  // A wait of another rank. Each has a flag of its own there, which it lowers again.
  struct Waiter {
    int rank = 0;
    int flag = 0;
  };

  Kind kind = work;
  int stream = kCallerStream;
  Program::Step step;
  int peer = 0;
  int mark = 0;
  int flag = 0;
  std::vector<Waiter> waiters;
  bool is_awaited_here = false;
  // Indices into the program's transfers.
  std::vector<int> sends;
  std::vector<int> receives;
};

// The other streams begin after the caller's, and that one ends after them.
struct Lowered {
  Program program;
  std::vector<StreamOp> operations;
  int marks = 0;
  int flags = 0;
};

// By rank.
std::vector<Lowered> lower(const ProvedSchedule& proof);

}  // namespace plait::cuda
