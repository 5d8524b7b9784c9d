#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/bind.h"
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
  bool are_apart = false;        // this rank's are known not to overlap
  const Place* peers = nullptr;  // by rank, for a schedule with shared arrays
};

// A program with the rows of its chunks in one round of one call. `Windows` has scratch_of(rank).
// It is the part that the executors of the CPU and of the GPU share.
class BoundProgram {
 protected:
  BoundProgram(Program program, bool ranks_have_cores)
      : program_(std::move(program)),
        operands_(program_.chunks.size()),
        ranks_have_cores_(ranks_have_cores) {}

  void prepare(const Extents& extents, const Arrays& arrays, Work& work) {
    if (extents != extents_) {
      bind(program_, extents, binding_);
      extents_ = extents;
      first_row_ = -1;
    }
    arrays_ = &arrays;
    work_ = &work;
  }

  // Sets all of the operands but their addresses, which `locate` gives.
  void turn_to(int64_t round) {
    const int64_t first_row = round * binding_.step;
    if (first_row == first_row_) return;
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
                      .is_one_way = chunk.is_one_way && ranks_have_cores_};
    }
  }

  template <typename Windows>
  void compute(const Program::Step& step, const Windows& windows) {
    const std::span operands(operands_.data() + step.index, step.sources + step.destinations);
    for (int i = 0; i < std::ssize(operands); ++i) locate(step.index + i, windows);
    const std::span<const Operand> sources = operands.first(step.sources);
    const std::span<const Operand> destinations = operands.subspan(step.sources);
    if (step.kind == Program::Step::matmul) {
      return work_->matmul(sources, destinations, step.epilogue);
    }
    if (sources.front().count == 0) return;
    if (step.kind != Program::Step::reduce) return work_->copy(sources.front(), destinations);
    work_->reduce(sources, destinations, step.epilogue);
  }

  template <typename Windows>
  std::span<std::byte> bytes_of(const Program::Transfer& transfer, const Windows& windows) {
    const Operand& last = locate(transfer.last_chunk, windows);
    const int64_t before =
        (transfer.count - 1) * binding_.slot_bytes[static_cast<size_t>(last.format)];
    return {last.data - before, last.data + last.count * last.stride};
  }

  Program program_;
  Extents extents_;
  Binding binding_;
  bool trades_ = false;  // in this round

 private:
  template <typename Windows>
  const Operand& locate(int index, const Windows& windows) {
    Operand& rows = operands_[index];
    const int rank = program_.chunks[index].rank;
    if (rows.buffer == Buffer::scratch) {
      const Binding::Chunk& bound = binding_.chunks[index];
      rows.data =
          trades_ ? windows.scratch_of(program_.chunks[index].traded.rank) + bound.traded_position
                  : windows.scratch_of(rank) + bound.position;
      return rows;
    }
    const Arrays::Place& place = rank == program_.rank ? arrays_->own : arrays_->peers[rank];
    const bool is_input = rows.buffer == Buffer::input;
    rows.stride = is_input ? arrays_->input_stride : arrays_->output_stride;
    rows.data = (is_input ? place.input : place.output) + rows.row_in_array * rows.stride;
    return rows;
  }

  const Arrays* arrays_ = nullptr;
  Work* work_ = nullptr;
  int64_t first_row_ = -1;         // of this round, in every chunk
  std::vector<Operand> operands_;  // by chunk
  bool ranks_have_cores_;
};

}  // namespace plait
