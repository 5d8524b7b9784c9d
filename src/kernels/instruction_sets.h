#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace plait::kernels {

// Those that this build has and this CPU can run, best first.
std::vector<std::string_view> instruction_sets();

std::string_view instruction_set_in_use();

// For tests and comparisons. No kernel may be running. Throws for one that is not listed.
void use_instruction_set(std::string_view name);

// Reads the bytes as several streams at once, for measuring memory's rate, and returns a digest.
uint32_t read_streams(const void* bytes, int64_t count, int streams);

// The plainest pass that reads and writes memory. The count is a multiple of 16.
void scale_in_place(float* values, int64_t count, float factor);

}  // namespace plait::kernels
