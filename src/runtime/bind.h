#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "runtime/program.h"

namespace plait {

// The values that a call gives to a schedule's symbols. All ranks give the same, but for `starts`.
struct Extents {
  // These few values are compared sooner than memcmp is called.
  bool operator==(const Extents& other) const {
    const auto same = [](const auto& a, const auto& b) {
      return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to());
    };
    return same(block_rows, other.block_rows) && same(row_bytes, other.row_bytes) &&
           same(input_starts, other.input_starts) && same(output_starts, other.output_starts) &&
           round_bytes == other.round_bytes;
  }

  std::vector<int64_t> block_rows;                // by block symbol
  std::array<int64_t, kFormatCount> row_bytes{};  // of a row in the window, by format
  // The row at which each of this rank's blocks starts. Empty: each follows the one before.
  std::vector<int64_t> input_starts;
  std::vector<int64_t> output_starts;
  // How much of a window's half a round is to use: less stays in the cache, more needs fewer
  // rounds.
  int64_t round_bytes = 0;
};

// A program's chunks, laid out for one call. Round i takes rows [i * step, (i + 1) * step) of every
// chunk, and a chunk that has run out is empty, so one proof covers every round.
struct Binding {
  struct Chunk {
    int64_t rows = 0;  // over all rounds
    int64_t row_in_block = 0;
    int64_t position = 0;  // the row in an array, or the byte in a window
    int64_t traded_position = 0;
    int symbol = 0;
  };

  std::vector<Chunk> chunks;
  std::array<int64_t, kFormatCount> slot_bytes{};
  int64_t window_bytes = 0;
  int64_t step = 0;
  int64_t rounds = 0;
};

// The bytes that one row of every chunk takes in the window.
int64_t window_bytes_per_row(const Program& program, const Extents& extents);

// The rows of each chunk that a round can take. Throws if not even one fits in the window.
int64_t rows_per_round(const Program& program, const Extents& extents);

// Throws if output blocks overlap. It reuses the binding's memory.
void bind(const Program& program, const Extents& extents, Binding& binding);

}  // namespace plait
