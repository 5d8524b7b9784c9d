#pragma once

#include <memory>
#include <vector>

#include "runtime/bind.h"
#include "runtime/rounds.h"
#include "runtime/work.h"

namespace plait {

// Where a call's arrays lie.
struct Arrays {
  struct Place {
    std::byte* input = nullptr;
    std::byte* output = nullptr;
  };

  Place own;
  int64_t input_stride = 0;  // bytes from row to row
  int64_t output_stride = 0;
  const Place* peers = nullptr;  // by rank, for a schedule with shared arrays
};

// Runs one proved schedule on this rank, for any sizes. The calling thread serves all the rank's
// queues and blocks in none. A call with the sizes of the last one allocates and computes nothing.
class Executor {
 public:
  Executor(const ProvedSchedule& proof, int rank, Rounds& rounds, Monitor& monitor,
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
  void compute(const Program::Step& step);
  // Sets all of the operands but their addresses, which `locate` gives.
  void cut_round(int64_t first_row);
  const Operand& locate(int chunk);
  std::span<std::byte> bytes_of(const Program::Transfer& transfer);
  void post_receives();

  Program program_;
  Rounds& rounds_;
  Monitor& monitor_;
  Transport* transport_;
  Extents extents_;
  Binding binding_;

  const Arrays* arrays_ = nullptr;
  Work* work_ = nullptr;
  int64_t first_row_ = -1;  // of this round, in every chunk
  bool trades_ = false;
  bool is_multiplying_ = false;
  int blocked_on_ = 0;
  std::vector<size_t> next_steps_;
  std::vector<Operand> operands_;  // by chunk
  struct Progress {
    bool is_started = false;
    bool is_done = false;
  };
  std::vector<Progress> sends_;
  std::vector<Progress> receives_;
  size_t receives_started_ = 0;
};

}  // namespace plait
