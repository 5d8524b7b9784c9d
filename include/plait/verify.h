#pragma once

#include <memory>
#include <string>
#include <string_view>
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

enum class FindingKind : uint8_t { deadlock, race, wrong_result, input_overwritten, malformed };
std::string_view name_of(FindingKind kind);

// A task that has a part in a finding.
struct Note {
  TaskId task;
  int line = 0;      // in the schedule's file, or 0
  int label = 0;     // the step's number there, or else its place in the queue
  std::string text;  // "rank 1, queue 0, step 2: writes output[3]"
};

struct Finding {
  FindingKind kind = FindingKind::malformed;
  std::string message;
  std::vector<Note> notes;
  int64_t repeats = 0;  // further faults of the same cause, folded into this one
};

struct Report {
  bool ok() const { return findings.empty(); }

  std::vector<Finding> findings;
  std::vector<std::string> warnings;
  bool canonical = false;  // see ProvedSchedule::is_canonical
};

// These read as a compiler's messages do: a line for each finding, note and warning.
std::string describe(const Note& note, std::string_view file = "");
std::string describe(const Finding& finding, std::string_view file = "");
std::string describe(const Report& report, std::string_view file = "");
// The message, with the number of repeats.
std::string headline(const Finding& finding);

// Checks a schedule for every call that its `usage` allows. Any data is safe to pass.
Report verify(const Schedule& schedule);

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

// Checks a schedule for Plait's executor, which runs it only in the goal's placement and with each
// message whole, so `usage` plays no part.
// Throws an Error that lists the findings, if there are any.
ProvedSchedule prove(Schedule schedule);

}  // namespace plait
