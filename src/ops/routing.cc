#include "ops/routing.h"

#include <numeric>

namespace plait {

void Routing::plan(std::span<const int64_t> counts, int ranks, int teams, int own_team,
                   std::vector<int64_t>& block_rows) {
  teams_ = teams;
  experts_ = std::ssize(counts) / ranks / teams;
  block_rows.resize(static_cast<size_t>(ranks) * teams);
  for (int symbol = 0; symbol < ranks * teams; ++symbol) {
    const auto block = counts.subspan(symbol * experts_, experts_);
    block_rows[symbol] = std::reduce(block.begin(), block.end());
  }
  runs_.resize(ranks * experts_);
  total_ = 0;
  for (int64_t expert = 0; expert < experts_; ++expert) {
    for (int source = 0; source < ranks; ++source) {
      const int64_t rows = counts[(source * teams + own_team) * experts_ + expert];
      const int64_t index = source * experts_ + expert;
      const int64_t begin = expert == 0 ? 0 : runs_[index - 1].in_block.end;
      runs_[index] = {{begin, begin + rows}, total_};
      total_ += rows;
    }
  }
}

}  // namespace plait
