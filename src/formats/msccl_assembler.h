#pragma once

#include <optional>
#include <vector>

#include "formats/msccl.h"

namespace plait::msccl {

// One step, before it has a thread block. It has the operands that its action needs.
struct Move {
  int rank = 0;
  std::optional<Slice> incoming;
  std::optional<Slice> source;
  std::optional<Slice> destination;
  std::optional<Slice> outgoing;
  bool accumulates = false;
};

// Takes moves in an order in which they can run one at a time, gives each FIFO end a thread block,
// and adds the dependencies that keep conflicting accesses in that order.
class Assembler {
 public:
  Assembler(const Schedule& schedule, Program& program);

  // Whether one thread block can own both of these FIFO ends.
  bool can_join(int rank, const Slice& incoming, const Slice& outgoing) const;
  // Whether two slices of one task are the same memory in some placement.
  bool aliases(const Slice& a, const Slice& b) const;
  Slice add_scratch(int rank, int count);
  void add(const Move& move);

 private:
  struct Place {
    int block = -1;
    int step = -1;
  };
  struct History {
    Place write;
    std::vector<Place> reads;
  };

  int owner(int rank, const std::optional<Slice>& end, int Block::*peer) const;
  int choose_block(const Move& move);
  int cell_of(const Slice& slice) const;
  History& history(const Slice& slice, int chunk);
  std::vector<int> find_needs(const Move& move);

  const Schedule& schedule_;
  Program& program_;
  std::vector<std::vector<History>> histories_;         // by rank and cell
  std::vector<std::vector<std::vector<int>>> awaited_;  // by rank and two blocks: the last step
  std::vector<int> last_block_;
};

}  // namespace plait::msccl
