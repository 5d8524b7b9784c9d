#pragma once

#include <memory>
#include <vector>

#include "plait/schedule.h"

namespace plait {

// Where a task stands in a schedule.
struct TaskId {
  bool operator==(const TaskId&) const = default;

  int rank = 0;
  int queue = 0;
  int step = 0;
};

// A send and the receive that takes it. The operands count within destinations and sources.
struct Message {
  TaskId sender;
  int sender_operand = 0;
  TaskId receiver;
  int receiver_operand = 0;
  std::vector<ChunkType> chunks;
};

// A schedule that the verifier has proved. Only `prove` makes one, and only one can be run.
class ProvedSchedule {
 public:
  const Schedule& schedule() const;
  const std::vector<Message>& messages() const;
  // Whether every sum is taken in canonical order, and rounded only at its end.
  bool is_canonical() const;
  // Whether every output has had the epilogue. A plain collective may also leave it out of all.
  bool has_epilogue() const;

 private:
  struct Facts;
  friend ProvedSchedule prove(Schedule schedule);
  explicit ProvedSchedule(std::shared_ptr<const Facts> facts) : facts_(std::move(facts)) {}

  std::shared_ptr<const Facts> facts_;
};

// Throws an Error that lists the findings, if there are any.
ProvedSchedule prove(Schedule schedule);

}  // namespace plait
