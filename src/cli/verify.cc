#include "plait/verify.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "cli/output.h"
#include "cli/read_flags.h"
#include "core/fail.h"
#include "formats/json.h"
#include "schedule/text.h"

namespace plait::cli {
namespace {

enum Status { kSound = 0, kFindings = 1, kUnreadable = 2 };

struct Flags {
  std::vector<std::string> files;
  bool json = false;
  int64_t message_bytes = 0;
  ReadFlags read;
};

void append(std::string& list, std::string_view item) {
  if (!list.empty()) list += ", ";
  list += item;
}

std::string as_json(const Finding& finding) {
  std::string notes;
  for (const Note& note : finding.notes) {
    append(notes, fmt::format(R"({{"line": {}, "rank": {}, "queue": {}, "step": {}, "text": {}}})",
                              note.line, note.task.rank, note.task.queue, note.label,
                              json::quote(note.text)));
  }
  return fmt::format(R"({{"kind": "{}", "message": {}, "repeats": {}, "notes": [{}]}})",
                     name_of(finding.kind), json::quote(finding.message), finding.repeats, notes);
}

std::string as_json(const std::string& path, const Report& report) {
  std::string findings;
  for (const Finding& finding : report.findings) append(findings, as_json(finding));
  std::string warnings;
  for (const std::string& warning : report.warnings) append(warnings, json::quote(warning));
  return fmt::format(R"({{"file": {}, "ok": {}, "findings": [{}], "warnings": [{}]}})",
                     json::quote(path), report.ok(), findings, warnings);
}

std::string as_text(const std::string& path, const Schedule& schedule, const Report& report) {
  std::string text = describe(report, path);
  if (!text.empty()) text += '\n';
  const Goal& goal = schedule.goal;
  const size_t count = report.findings.size();
  return text +
         fmt::format("{}: {} ({}, {} ranks, {})", printable(path),
                     count == 0 ? "ok" : fmt::format("{} finding{}", count, count == 1 ? "" : "s"),
                     name_of(goal.operation), goal.ranks,
                     schedule.usage.either_placement ? "in place and out of place"
                     : goal.in_place                 ? "in place"
                                                     : "out of place");
}

Status check_file(const std::string& path, const ReadOptions& options, const Flags& flags) {
  std::optional<ScheduleFile> file;
  try {
    file = load_schedule(path, options);
  } catch (const Error& error) {
    if (flags.json) {
      write_text("", fmt::format(R"({{"file": {}, "ok": false, "findings": [], "warnings": [], )"
                                 "\"error\": {}}}\n",
                                 json::quote(path), json::quote(error.what())));
    }
    fmt::print(stderr, "{}\n", error.what());
    return kUnreadable;
  }
  if (flags.message_bytes > 0) file->schedule.usage.message_bytes = flags.message_bytes;
  Report report = verify(file->schedule);
  report.warnings.insert(report.warnings.end(), file->warnings.begin(), file->warnings.end());
  write_text("",
             (flags.json ? as_json(path, report) : as_text(path, file->schedule, report)) + '\n');
  return report.ok() ? kSound : kFindings;
}

Command make_command() {
  const auto flags = std::make_shared<Flags>();
  Command command{"verify",
                  "Check schedules for deadlocks, races and wrong results",
                  {{"files", "Schedules, as MSCCL XML or Plait's JSON", &flags->files, true},
                   {"--json", "Print one line of JSON for each file", &flags->json},
                   {"--message-bytes", "The most that one message holds, if not NVIDIA's default",
                    &flags->message_bytes}}};
  flags->read.add_to(command.arguments);
  command.run = [flags] {
    const ReadOptions options = flags->read.options();
    if (flags->message_bytes < 0) fail("--message-bytes is negative: {}", flags->message_bytes);
    Status status = kSound;
    for (const std::string& path : flags->files) {
      status = std::max(status, check_file(path, options, *flags));
    }
    return status;
  };
  return command;
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
