#pragma once

#include <span>
#include <vector>

#include "core/arithmetic.h"

namespace plait {

// Where the rows of an expert layer lie. The schedule knows only the block of all rows from one
// rank to one team of experts; this finds each expert's rows within those blocks.
class Routing {
 public:
  // `counts` is [ranks, teams * experts]. Sets each block's rows, by its symbol.
  void plan(std::span<const int64_t> counts, int ranks, int teams, int own_team,
            std::vector<int64_t>& block_rows);

  // Of this rank's team.
  int64_t experts() const { return experts_; }
  int64_t rows_in_expert_order() const { return total_; }

  // The rows of one expert within the block with that symbol, and the first one's place in expert
  // order.
  struct Run {
    Range in_block;
    int64_t in_expert_order = 0;
  };
  const Run& run_of(int symbol, int64_t expert) const {
    return runs_[symbol / teams_ * experts_ + expert];
  }

 private:
  int teams_ = 1;
  int64_t experts_ = 0;
  int64_t total_ = 0;
  std::vector<Run> runs_;  // by source and expert
};

}  // namespace plait
