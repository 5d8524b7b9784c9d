#pragma once

#include <memory>
#include <vector>

#include "runtime/bound_program.h"
#include "runtime/rounds.h"

namespace plait {

// Runs one proved schedule on this rank, for any sizes. The calling thread serves all the rank's
// queues and blocks in none. A call with the sizes of the last one allocates and computes nothing.
class Executor : BoundProgram {
 public:
  Executor(const ProvedSchedule& proof, int rank, Rounds& rounds, const Monitor& monitor,
           Transport* transport);

  void run(const Header& header, const Extents& extents, const Arrays& arrays, Work& work);

  // Lets transfers advance, and the tasks between them. A long matmul calls it now and then.
  void tend();

  const Program& program() const { return program_; }

 private:
  void run_round();
  bool advance_all();
  // Runs the queue until it must wait, or has done a matmul. Returns whether it did anything.
  bool advance(int queue);
  bool is_ready(const Program::Step& step);
  void post_receives();

  Rounds& rounds_;
  Transport* transport_;

  bool are_arrays_apart_ = false;
  bool is_multiplying_ = false;
  int blocked_on_ = 0;
  std::vector<size_t> next_steps_;
  struct Progress {
    bool is_started = false;
    bool is_done = false;
  };
  std::vector<Progress> sends_;
  std::vector<Progress> receives_;
  size_t receives_started_ = 0;
};

}  // namespace plait
