#include "runtime/executor.h"

#include <algorithm>

namespace plait {

using Step = Program::Step;

Executor::Executor(const ProvedSchedule& proof, int rank, Rounds& rounds, Monitor& monitor,
                   Transport* transport)
    : program_(proof, rank),
      rounds_(rounds),
      monitor_(monitor),
      transport_(transport),
      next_steps_(program_.queues.size()),
      operands_(program_.chunks.size()),
      sends_(program_.sends.size()),
      receives_(program_.receives.size()) {}

void Executor::run(const Header& header, const Extents& extents, const Arrays& arrays, Work& work) {
  if (extents != extents_) {
    bind(program_, extents, binding_);
    extents_ = extents;
    first_row_ = -1;
  }
  arrays_ = &arrays;
  work_ = &work;
  for (int64_t round = 0; round < binding_.rounds; ++round) {
    if (first_row_ != round * binding_.step) cut_round(round * binding_.step);
    rounds_.begin(round == 0 ? &header : nullptr);
    trades_ = program_.has_trades && rounds_.take_turn_to_trade(binding_.window_bytes > 2 * kKiB);
    run_round();
    rounds_.end();
  }
}

void Executor::cut_round(int64_t first_row) {
  first_row_ = first_row;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Program::Chunk& chunk = program_.chunks[i];
    const Binding::Chunk& bound = binding_.chunks[i];
    const int64_t skipped = std::min(first_row, bound.rows);
    operands_[i] = {.stride = extents_.row_bytes[static_cast<size_t>(chunk.type.format)],
                    .count = std::min(bound.rows - skipped, binding_.step),
                    .row_in_block = bound.row_in_block + skipped,
                    .row_in_array = bound.position + skipped,
                    .symbol = bound.symbol,
                    .format = chunk.type.format,
                    .buffer = chunk.buffer,
                    .is_one_way = chunk.is_one_way && !monitor_.is_crowded()};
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
        compute(step);
        is_multiplying_ = false;
        break;
      case Step::copy:
      case Step::reduce:
        compute(step);
        break;
      case Step::raise:
        rounds_.raise(queue, step.index);
        break;
      case Step::send: {
        const Program::Transfer& transfer = program_.sends[step.index];
        const std::span<std::byte> bytes = bytes_of(transfer);
        transport_->start_send(transfer.peer, transfer.tag, bytes.data(), std::ssize(bytes),
                               &sends_[step.index].is_done);
        break;
      }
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

void Executor::compute(const Step& step) {
  const std::span operands(operands_.data() + step.index, step.sources + step.destinations);
  for (int i = 0; i < std::ssize(operands); ++i) locate(step.index + i);
  const std::span<const Operand> sources = operands.first(step.sources);
  const std::span<const Operand> destinations = operands.subspan(step.sources);
  if (step.kind == Step::matmul) return work_->matmul(sources, destinations, step.epilogue);
  if (sources.front().count == 0) return;
  if (step.kind == Step::copy) return work_->copy(sources.front(), destinations);
  work_->reduce(sources, destinations, step.epilogue);
}

inline const Operand& Executor::locate(int index) {
  Operand& rows = operands_[index];
  const int rank = program_.chunks[index].rank;
  if (rows.buffer == Buffer::scratch) {
    const Binding::Chunk& bound = binding_.chunks[index];
    rows.data = trades_
                    ? rounds_.scratch_of(program_.chunks[index].traded.rank) + bound.traded_position
                    : rounds_.scratch_of(rank) + bound.position;
    return rows;
  }
  const Arrays::Place& place = rank == program_.rank ? arrays_->own : arrays_->peers[rank];
  const bool is_input = rows.buffer == Buffer::input;
  rows.stride = is_input ? arrays_->input_stride : arrays_->output_stride;
  rows.data = (is_input ? place.input : place.output) + rows.row_in_array * rows.stride;
  return rows;
}

std::span<std::byte> Executor::bytes_of(const Program::Transfer& transfer) {
  const Operand& last = locate(transfer.last_chunk);
  const int64_t before =
      (transfer.count - 1) * binding_.slot_bytes[static_cast<size_t>(last.format)];
  return {last.data - before, last.data + last.count * last.stride};
}

// A receive has its message's exact size only if the sender's header matches.
void Executor::post_receives() {
  for (size_t i = 0; i < receives_.size(); ++i) {
    const Program::Transfer& transfer = program_.receives[i];
    if (receives_[i].is_started || !rounds_.has_arrived(transfer.peer)) continue;
    const std::span<std::byte> bytes = bytes_of(transfer);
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
