#include "formats/reading.h"

#include "schedule/goal.h"
#include "schedule/text.h"

namespace plait {

std::string excerpt(std::string_view text) {
  constexpr size_t kMostShown = 40;
  return fmt::format("'{}{}'", printable(text.substr(0, kMostShown)),
                     text.size() > kMostShown ? "..." : "");
}

void restate(Goal& goal, Operation operation, const ReadOptions& options) {
  if (is_fused(operation) || operation == Operation::barrier) {
    fail("a custom schedule cannot stand for {}", name_of(operation));
  }
  if (is_rooted(operation) && !options.root) {
    fail("the file does not say which rank is the root of its {}; give it with --root",
         name_of(operation));
  }
  const int chunks = goal.chunks_per_block;
  goal.operation = operation;
  if (is_rooted(operation)) goal.root = *options.root;
  goal.chunks_per_block = 1;
  check_goal(goal);
  const int blocks = most_blocks(goal);
  if (chunks % blocks != 0) {
    fail("{} needs a block for each of {} ranks, which does not divide {} chunks",
         name_of(operation), blocks, chunks);
  }
  goal.chunks_per_block = chunks / blocks;
}

void apply_options(Goal& goal, const ReadOptions& options) {
  if (goal.operation == Operation::custom && options.collective) {
    restate(goal, *options.collective, options);
  }
  if (options.collective && options.collective != goal.operation) {
    fail("the file states {}, not {}", name_of(goal.operation), name_of(*options.collective));
  }
  if (options.root && is_rooted(goal.operation) && options.root != goal.root) {
    fail("the file states root {}, not {}", goal.root, *options.root);
  }
}

}  // namespace plait
