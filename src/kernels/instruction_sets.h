#pragma once

#include <string_view>
#include <vector>

namespace plait::kernels {

// Those that this build has and this CPU can run, best first.
std::vector<std::string_view> instruction_sets();

std::string_view instruction_set_in_use();

// For tests and comparisons. No kernel may be running. Throws for one that is not listed.
void use_instruction_set(std::string_view name);

}  // namespace plait::kernels
