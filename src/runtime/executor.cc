#include "runtime/executor.h"

#include <algorithm>

namespace plait {

using Step = Program::Step;

Executor::Executor(const ProvedSchedule& proof, int rank, Rounds& rounds, const Monitor& monitor,
                   Transport* transport)
    : BoundProgram(Program(proof, rank, transport != nullptr && transport->can_cancel()),
                   /*ranks_have_cores=*/!monitor.is_crowded()),
      rounds_(rounds),
      transport_(transport),
      next_steps_(program_.queues.size()),
      sends_(program_.sends.size()),
      receives_(program_.receives.size()) {}

void Executor::run(const Header& header, const Extents& extents, const Arrays& arrays, Work& work) {
  prepare(extents, arrays, work);
  are_arrays_apart_ = arrays.are_apart;
  for (int64_t round = 0; round < binding_.rounds; ++round) {
    turn_to(round);
    rounds_.begin(round == 0 ? &header : nullptr);
    trades_ = program_.has_trades && rounds_.take_turn_to_trade(binding_.window_bytes > 2 * kKiB);
    run_round();
    rounds_.end();
  }
}

void Executor::run_round() {
  const int queues = static_cast<int>(program_.queues.size());
  for (size_t& next : next_steps_) next = 0;
  if (transport_ != nullptr) {
    std::fill(sends_.begin(), sends_.end(), Progress());
    std::fill(receives_.begin(), receives_.end(), Progress());
    receives_started_ = 0;
  }
  for (int queue = 0; queue < queues; ++queue) {
    while (next_steps_[queue] < program_.queues[queue].size()) {
      if (!advance_all()) rounds_.wait_until([&] { return advance_all(); }, blocked_on_);
    }
  }
  for (size_t i = 0; i < sends_.size(); ++i) {
    rounds_.wait_until([&] { return sends_[i].is_done; }, program_.sends[i].peer);
  }
}

inline bool Executor::advance_all() {
  if (receives_started_ < receives_.size()) post_receives();
  bool has_moved = false;
  for (int queue = 0; queue < std::ssize(next_steps_); ++queue) has_moved |= advance(queue);
  return has_moved;
}

bool Executor::advance(int queue) {
  const std::vector<Step>& steps = program_.queues[queue];
  size_t& next = next_steps_[queue];
  const size_t first = next;
  for (; next < steps.size(); ++next) {
    const Step& step = steps[next];
    switch (step.kind) {
      case Step::matmul:
        // The other queues get their turn first, since peers may be waiting for them.
        if (is_multiplying_ || (next != first && program_.queues.size() > 1)) return next != first;
        is_multiplying_ = true;
        tend();
        compute(step, rounds_);
        is_multiplying_ = false;
        break;
      case Step::unload:
        if (are_arrays_apart_) break;
        [[fallthrough]];
      case Step::copy:
      case Step::reduce:
        compute(step, rounds_);
        break;
      case Step::raise:
        rounds_.raise(queue, step.index);
        break;
      case Step::send: {
        const Program::Transfer& transfer = program_.sends[step.index];
        const std::span<std::byte> bytes = bytes_of(transfer, rounds_);
        transport_->start_send(transfer.peer, transfer.tag, bytes.data(), std::ssize(bytes),
                               &sends_[step.index].is_done);
        sends_[step.index].is_started = true;
        break;
      }
      case Step::await_sends:
        for (size_t i = 0; i < sends_.size() && !are_arrays_apart_; ++i) {
          if (sends_[i].is_done || !sends_[i].is_started) continue;
          blocked_on_ = program_.sends[i].peer;
          return next != first;
        }
        break;
      default:
        if (is_ready(step)) break;
        blocked_on_ = step.peer;
        return next != first;
    }
  }
  return next != first;
}

bool Executor::is_ready(const Step& step) {
  if (step.kind == Step::await_flag) return rounds_.has_raised(step.peer, step.queue, step.index);
  return step.kind == Step::await_arrival ? rounds_.has_arrived(step.peer)
                                          : receives_[step.index].is_done;
}

// A receive has its message's exact size only if the sender's header matches.
void Executor::post_receives() {
  for (size_t i = 0; i < receives_.size(); ++i) {
    Program::Transfer transfer = program_.receives[i];
    if (receives_[i].is_started || !rounds_.has_arrived(transfer.peer)) continue;
    if (are_arrays_apart_ && transfer.landing >= 0) transfer.last_chunk = transfer.landing;
    const std::span<std::byte> bytes = bytes_of(transfer, rounds_);
    transport_->start_recv(transfer.peer, transfer.tag, bytes.data(), std::ssize(bytes),
                           &receives_[i].is_done);
    receives_[i].is_started = true;
    ++receives_started_;
  }
}

void Executor::tend() {
  if (transport_ == nullptr) return;
  transport_->poll();
  advance_all();
}

}  // namespace plait
