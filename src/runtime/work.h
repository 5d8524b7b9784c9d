#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "plait/schedule.h"

namespace plait {

// This round's rows of one chunk.
struct Operand {
  std::byte* data = nullptr;
  int64_t stride = 0;  // bytes
  int64_t count = 0;
  int64_t row_in_block = 0;
  int64_t row_in_array = 0;  // only for input and output
  int symbol = 0;            // of its block
  Format format = Format::input;
  Buffer buffer = Buffer::input;
  // Scratch that one peer on another core reads, and never writes in its turn.
  bool is_one_way = false;
};

// What a call's tasks do with their rows. The executor decides only when, and on which. All rows of
// a copy or reduce are equally many and not none, and a destination may be one of the sources.
class Work {
 public:
  virtual void copy(const Operand& source, std::span<const Operand> destinations) = 0;
  virtual void reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
                      bool epilogue) = 0;
  // Source i times the weights gives destination i. Any of them may be empty.
  virtual void matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
                      bool epilogue) = 0;

 protected:
  ~Work() = default;
};

}  // namespace plait
