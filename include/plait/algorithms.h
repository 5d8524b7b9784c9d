#pragma once

#include <string_view>
#include <vector>

#include "plait/schedule.h"

namespace plait {

// The names of the built-in algorithms that can reach the goal.
std::vector<std::string_view> algorithms_for(const Goal& goal);

// That algorithm's schedule. It chooses `chunks_per_block` itself, and its tasks do not depend on
// `in_place`: whether they are right in place is for the verifier to say. Throws for a name that
// `algorithms_for` does not list, and for over 4,096 ranks.
Schedule make_schedule(Goal goal, std::string_view algorithm);

}  // namespace plait
