#include "schedule/cells.h"

#include "schedule/goal.h"
#include "schedule/text.h"

namespace plait {

Cells::Cells(const Schedule& schedule, const Goal& goal) {
  for (int rank = 0; rank < goal.ranks; ++rank) {
    Range input{size_, block_count(goal, rank, Buffer::input) * goal.chunks_per_block};
    Range output{size_, block_count(goal, rank, Buffer::output) * goal.chunks_per_block};
    const int shift = goal.in_place ? in_place_shift(goal, rank) : -input.count;
    (shift > 0 ? input : output).first += std::abs(shift);
    const Range scratch{std::max(input.first + input.count, output.first + output.count),
                        chunk_count(schedule, rank, Buffer::scratch)};
    ranks_.push_back({input, output, scratch});
    size_ = scratch.first + scratch.count;
  }
}

Slice Cells::chunk_at(int cell) const {
  for (int rank = 0;; ++rank) {
    for (const Buffer which : {Buffer::input, Buffer::output, Buffer::scratch}) {
      const int index = cell - buffer(rank, which).first;
      if (index >= 0 && index < count(rank, which)) return {rank, which, index};
    }
  }
}

std::string Cells::name(int cell) const { return describe(chunk_at(cell)); }

}  // namespace plait
