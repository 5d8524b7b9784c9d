#pragma once

#include <functional>

namespace plait {

// Forks that many ranks, each bound to its share of the cores and with torchrun's variables set.
// Each exits with what `rank_main` returns, or with 2 if it throws. If one fails, the others get 3
// s to report and are then ended. Returns the first failure's status, as a shell would give it, or
// 0. The caller must have no other threads or children.
int launch(int ranks, const std::function<int()>& rank_main);

}  // namespace plait
