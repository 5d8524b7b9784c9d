#pragma once

#include <array>
#include <string>
#include <vector>

#include "plait/schedule.h"

namespace plait {

// Numbers every chunk of memory on every rank. In place, an input chunk and the output chunk that
// it aliases are one cell.
class Cells {
 public:
  Cells(const Schedule& schedule, const Goal& goal);

  int size() const { return size_; }
  // The cell of a slice's first chunk.
  int of(const Slice& slice) const { return buffer(slice.rank, slice.buffer).first + slice.index; }
  int count(int rank, Buffer which) const { return buffer(rank, which).count; }
  // The chunk that a cell is, as input if it is both input and output.
  Slice chunk_at(int cell) const;
  // "rank 2's input[5]"
  std::string name(int cell) const;

 private:
  struct Range {
    int first;
    int count;
  };

  const Range& buffer(int rank, Buffer which) const {
    return ranks_[rank][static_cast<size_t>(which)];
  }

  std::vector<std::array<Range, 3>> ranks_;
  int size_ = 0;
};

}  // namespace plait
