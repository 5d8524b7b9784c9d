#pragma once

#include <cstdint>

// Passes over memory that measure the limits of the machine.

namespace plait::kernels {

// Reads the bytes as several streams at once, for measuring memory's rate, and returns a digest.
uint32_t read_streams(const void* bytes, int64_t count, int streams);

// The plainest pass that reads and writes memory. The count is a multiple of 16.
void scale_in_place(float* values, int64_t count, float factor);

}  // namespace plait::kernels
