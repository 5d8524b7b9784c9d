#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/schedule.h"

// Schedules as files: Plait's JSON and MSCCL's XML. docs/formats.md describes both.

namespace plait {

// What a file leaves unsaid.
struct ReadOptions {
  // What a `custom` file is to compute. Any other file must state this same operation.
  std::optional<Operation> collective;
  // Needed for a rooted operation, unless the file is JSON that states the operation.
  std::optional<int> root;
};

struct ScheduleFile {
  Schedule schedule;
  std::vector<std::string> warnings;  // such as limits of the MSCCL runtimes that it passes
};

// These translate either format, and leave all checking to `verify`. For text that is broken or
// past a limit they throw, with the line and the cause.
ScheduleFile parse_schedule(std::string_view text, const ReadOptions& options = {});
ScheduleFile load_schedule(const std::string& path, const ReadOptions& options = {});

// Holds every kind of task and goal, sound or not. Throws for a schedule past the limits.
std::string to_json(const Schedule& schedule);

}  // namespace plait
