#pragma once

#include <cstdint>

#include "plait/schedule.h"

// These bound the time and memory that any schedule can cost, and lie well above real use.

namespace plait {

inline constexpr int kMaxRanks = 1 << 14;
inline constexpr int kMaxQueues = 1 << 16;  // of one rank

// Over all ranks.
inline constexpr int64_t kMaxAllQueues = 1 << 22;
inline constexpr int64_t kMaxTasks = 1 << 24;
inline constexpr int64_t kMaxChunks = 1 << 24;
inline constexpr int64_t kMaxOperandChunks = 1 << 25;  // the sum of all operands' counts

// Counts a schedule's parts as they come, and throws at the first that is past a limit.
class SizeLimits {
 public:
  // Counts the goal's input and output chunks.
  explicit SizeLimits(const Goal& goal);
  void add_chunks(int64_t count);
  void add_queues(int64_t count);
  void add_task(const Task& task);

 private:
  int64_t chunks_ = 0;
  int64_t queues_ = 0;
  int64_t tasks_ = 0;
  int64_t operand_chunks_ = 0;
};

// Throws if the goal makes no sense, or no schedule for it could be within the limits.
void check_size(const Goal& goal);
// Throws if the goal makes no sense, the ranks are not the goal's, or a limit is passed.
void check_size(const Schedule& schedule);

}  // namespace plait
