#pragma once

#include <string>
#include <string_view>

#include "core/fail.h"
#include "plait/formats.h"

// What the readers of both formats share.

namespace plait {

inline constexpr int kMaxNesting = 32;

// Runs `action`, and puts the line in front of any error from it.
template <typename Action>
auto at_line(int line, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("line {}: {}", line, error.what());
  }
}

// A file's own words, quoted, short and safe for a terminal.
std::string excerpt(std::string_view text);

// Gives a custom goal, whose one block is the larger array, another operation.
void restate(Goal& goal, Operation operation, const ReadOptions& options);

// Throws if the options contradict a goal that is not custom, and restates one that is.
void apply_options(Goal& goal, const ReadOptions& options);

}  // namespace plait
