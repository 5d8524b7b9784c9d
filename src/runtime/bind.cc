#include "runtime/bind.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "runtime/shm/segment.h"
#include "schedule/goal.h"

namespace plait {
namespace {

// With many slots, rounds grow so that a wait still has this much work behind it.
constexpr int64_t kLeastSlotBytes = 32 * kKiB;

int64_t longest_chunk(const Program& program, const Extents& extents) {
  return ceil_div(*std::max_element(extents.block_rows.begin(), extents.block_rows.end()),
                  program.goal.chunks_per_block);
}

int64_t start_of(const Program& program, const Extents& extents, const Program::Chunk& chunk) {
  const int block = chunk.index / program.goal.chunks_per_block;
  const auto& starts = chunk.buffer == Buffer::input ? extents.input_starts : extents.output_starts;
  if (!starts.empty()) return starts[block];
  int64_t row = 0;
  for (int before = 0; before < block; ++before) {
    row += extents.block_rows[block_symbol(program.goal, chunk.rank, chunk.buffer, before)];
  }
  return row;
}

void check_disjoint(const Program& program, const Extents& extents) {
  const std::vector<int64_t>& starts = extents.output_starts;
  const auto end_of = [&](int block) {
    return starts[block] +
           extents.block_rows[block_symbol(program.goal, program.rank, Buffer::output, block)];
  };
  for (int a = 0; a < std::ssize(starts); ++a) {
    for (int b = 0; b < a; ++b) {
      if (std::max(starts[a], starts[b]) < std::min(end_of(a), end_of(b))) {
        fail("{}: the displacements make the parts of ranks {} and {} overlap in out",
             name_of(program.goal.operation), b, a);
      }
    }
  }
}

}  // namespace

int64_t window_bytes_per_row(const Program& program, const Extents& extents) {
  return std::inner_product(program.slots.begin(), program.slots.end(), extents.row_bytes.begin(),
                            int64_t{0});
}

int64_t rows_per_round(const Program& program, const Extents& extents) {
  const int64_t slots = std::accumulate(program.slots.begin(), program.slots.end(), int64_t{0});
  const int64_t bytes_per_row = window_bytes_per_row(program, extents);
  const int64_t longest = std::max<int64_t>(longest_chunk(program, extents), 1);
  if (bytes_per_row == 0) return longest;
  const int64_t window = std::max(kHalfBytes, extents.round_bytes);  // a GPU's is larger
  const int64_t room = window - slots * kCacheLine;  // each slot is padded to a line
  if (bytes_per_row > room) {
    fail("{}: one row of each of the schedule's {} chunks takes {} bytes, and a window holds {}",
         name_of(program.goal.operation), slots, bytes_per_row, window);
  }
  const int64_t budget = std::min(std::max(extents.round_bytes, slots * kLeastSlotBytes), room);
  const int64_t most = std::max<int64_t>(budget / bytes_per_row, 1);
  if (longest <= most) return longest;
  // Rounds of about one size, that keep their place within a cache line where they can.
  const int64_t even = ceil_div(longest, ceil_div(longest, most));
  const int64_t unit = most >= 16 * kCacheLine ? kCacheLine : 1;
  return std::min(round_up(even, unit), most / unit * unit);
}

void bind(const Program& program, const Extents& extents, Binding& binding) {
  check_disjoint(program, extents);
  binding.step = rows_per_round(program, extents);
  // An empty call still has a round, in which the ranks compare their headers.
  binding.rounds = std::max<int64_t>(ceil_div(longest_chunk(program, extents), binding.step), 1);
  std::array<int64_t, kFormatCount> first_slot{};
  int64_t used = 0;
  for (int format = 0; format < kFormatCount; ++format) {
    binding.slot_bytes[format] = round_up(binding.step * extents.row_bytes[format], kCacheLine);
    first_slot[format] = used;
    used += program.slots[format] * binding.slot_bytes[format];
  }
  binding.window_bytes = used;
  const auto byte_of = [&](const Slot& slot) {
    const auto format = static_cast<size_t>(slot.format);
    return first_slot[format] + slot.index * binding.slot_bytes[format];
  };
  const int per_block = program.goal.chunks_per_block;
  binding.chunks.clear();
  for (const Program::Chunk& chunk : program.chunks) {
    const int symbol = chunk.type.extent / per_block;
    const bool is_scratch = chunk.buffer == Buffer::scratch;
    const int part = (is_scratch ? chunk.type.extent : chunk.index) % per_block;
    const Range rows = split(extents.block_rows[symbol], per_block, part);
    const int64_t position =
        is_scratch ? byte_of(chunk.slot()) : start_of(program, extents, chunk) + rows.begin;
    binding.chunks.push_back(
        {rows.size(), rows.begin, position, is_scratch ? byte_of(chunk.traded) : 0, symbol});
  }
}

}  // namespace plait
