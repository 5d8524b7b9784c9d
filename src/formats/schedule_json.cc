#include "formats/schedule_json.h"

#include <algorithm>
#include <iterator>

#include "core/names.h"
#include "formats/json.h"
#include "formats/reading.h"
#include "schedule/limits.h"
#include "schedule/text.h"

namespace plait {
namespace {

using json::Value;

constexpr std::string_view kFormat = "plait-schedule";
constexpr int kVersion = 1;

template <typename Enum>
Enum read_name(const Value& value, std::string_view what, std::span<const std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), value.string());
  if (found == names.end()) {
    fail("line {}: {} is no {}; use one of {}", value.line(), excerpt(value.string()), what,
         join_names(names));
  }
  return static_cast<Enum>(found - names.begin());
}

// These leave the default in place if the key is absent.
void read(const Value& object, std::string_view key, bool& field) {
  if (const auto value = object.find(key)) field = value->boolean();
}

void read(const Value& object, std::string_view key, int& field) {
  if (const auto value = object.find(key)) field = value->small_integer();
}

void read(const Value& object, std::string_view key, int64_t& field) {
  if (const auto value = object.find(key)) field = value->integer();
}

Goal read_goal(const Value& object) {
  object.allow_keys({"operation", "ranks", "chunks_per_block", "root", "hosts", "in_place",
                     "uniform", "shared_arrays", "team", "gather_inner"});
  std::array<std::string_view, kOperationCount> operations;
  for (int i = 0; i < kOperationCount; ++i) operations[i] = name_of(static_cast<Operation>(i));
  Goal goal{.operation = read_name<Operation>(object["operation"], "operation", operations),
            .ranks = object["ranks"].small_integer()};
  read(object, "chunks_per_block", goal.chunks_per_block);
  read(object, "root", goal.root);
  read(object, "in_place", goal.in_place);
  read(object, "uniform", goal.uniform);
  read(object, "shared_arrays", goal.shared_arrays);
  read(object, "team", goal.team);
  read(object, "gather_inner", goal.gather_inner);
  if (const auto hosts = object.find("hosts")) {
    for (const Value& host : hosts->items()) goal.hosts.push_back(host.small_integer());
  }
  return goal;
}

Usage read_usage(const Value& object) {
  object.allow_keys({"either_placement", "message_bytes", "min_bytes", "max_bytes"});
  Usage usage;
  read(object, "either_placement", usage.either_placement);
  read(object, "message_bytes", usage.message_bytes);
  read(object, "min_bytes", usage.min_bytes);
  read(object, "max_bytes", usage.max_bytes);
  return usage;
}

std::vector<Slice> read_slices(const Value& array) {
  std::vector<Slice> slices;
  for (const Value& slice : array.items()) {
    const std::vector<Value> parts = slice.items();
    if (parts.size() != 4) fail("line {}: a slice is [rank, buffer, index, count]", slice.line());
    slices.push_back({parts[0].small_integer(), read_name<Buffer>(parts[1], "buffer", kBufferNames),
                      parts[2].small_integer(), parts[3].small_integer()});
  }
  return slices;
}

Task read_task(const Value& object) {
  object.allow_keys({"kind", "from", "to", "epilogue", "peer", "tag"});
  Task task{.kind = read_name<TaskKind>(object["kind"], "kind of task", kTaskKindNames),
            .line = object.line()};
  if (task.kind == TaskKind::wait) task.peer = object["peer"].small_integer();
  if (task.kind >= TaskKind::signal) task.tag = object["tag"].small_integer();
  read(object, "epilogue", task.epilogue);
  if (const auto slices = object.find("from")) task.sources = read_slices(*slices);
  if (const auto slices = object.find("to")) task.destinations = read_slices(*slices);
  return task;
}

void read_rank(const Value& object, Schedule::Rank& rank, SizeLimits& limits) {
  object.allow_keys({"scratch", "queues"});
  if (const auto scratch = object.find("scratch")) {
    for (const Value& chunk : scratch->items()) {
      const std::vector<Value> parts = chunk.items();
      if (parts.size() != 2) fail("line {}: a scratch chunk is [format, extent]", chunk.line());
      at_line(chunk.line(), [&] { limits.add_chunks(1); });
      rank.scratch.push_back(
          {read_name<Format>(parts[0], "format", kFormatNames), parts[1].small_integer()});
    }
  }
  for (const Value& queue : object["queues"].items()) {
    at_line(queue.line(), [&] { limits.add_queues(1); });
    std::vector<Task>& tasks = rank.queues.emplace_back().tasks;
    for (const Value& task : queue.items()) {
      tasks.push_back(read_task(task));
      at_line(task.line(), [&] { limits.add_task(tasks.back()); });
    }
  }
}

template <typename Items, typename Write>
void write_list(std::string& out, const Items& items, std::string_view separator,
                const Write& write) {
  for (const auto& item : items) {
    if (&item != items.data()) out += separator;
    write(item);
  }
}

void write_slices(std::string& out, std::string_view key, const std::vector<Slice>& slices) {
  if (slices.empty()) return;
  out += fmt::format(", \"{}\": [", key);
  write_list(out, slices, ", ", [&](const Slice& slice) {
    out += fmt::format(R"([{}, "{}", {}, {}])", slice.rank, name_of(slice.buffer), slice.index,
                       slice.count);
  });
  out += ']';
}

void write_task(std::string& out, const Task& task) {
  out += fmt::format("\n    {{\"kind\": \"{}\"", name_of(task.kind));
  if (task.kind == TaskKind::wait) out += fmt::format(", \"peer\": {}", task.peer);
  if (task.kind >= TaskKind::signal) out += fmt::format(", \"tag\": {}", task.tag);
  write_slices(out, "from", task.sources);
  write_slices(out, "to", task.destinations);
  out += task.epilogue ? ", \"epilogue\": true}" : "}";
}

void write_rank(std::string& out, const Schedule::Rank& rank) {
  out += "\n  {\"scratch\": [";
  write_list(out, rank.scratch, ", ", [&](const ChunkType& chunk) {
    out += fmt::format(R"(["{}", {}])", name_of(chunk.format), chunk.extent);
  });
  out += "], \"queues\": [";
  write_list(out, rank.queues, ", ", [&](const Queue& queue) {
    out += '[';
    write_list(out, queue.tasks, ",", [&](const Task& task) { write_task(out, task); });
    out += "\n  ]";
  });
  out += "]}";
}

}  // namespace

Schedule from_json(std::string_view text, const ReadOptions& options) {
  const json::Document document(text);
  const Value root(document);
  if (root["format"].string() != kFormat) {
    fail("line {}: the format is {}, not '{}'", root["format"].line(),
         excerpt(root["format"].string()), kFormat);
  }
  if (root["version"].integer() != kVersion) {
    fail("line {}: the file has version {}, but this Plait reads version {}",
         root["version"].line(), root["version"].integer(), kVersion);
  }
  root.allow_keys({"format", "version", "name", "goal", "fifo_depth", "usage", "ranks"});
  Goal goal = read_goal(root["goal"]);
  SizeLimits limits = at_line(root["goal"].line(), [&] {
    apply_options(goal, options);
    return SizeLimits(goal);
  });

  Schedule schedule(std::move(goal));
  if (const auto name = root.find("name")) schedule.name = name->string();
  if (const auto usage = root.find("usage")) schedule.usage = read_usage(*usage);
  read(root, "fifo_depth", schedule.fifo_depth);
  const std::vector<Value> ranks = root["ranks"].items();
  if (ranks.size() != schedule.ranks.size()) {
    fail("line {}: the goal has {} ranks, but {} are listed", root["ranks"].line(),
         schedule.ranks.size(), ranks.size());
  }
  for (size_t i = 0; i < ranks.size(); ++i) read_rank(ranks[i], schedule.ranks[i], limits);
  return schedule;
}

std::string to_json(const Schedule& schedule) {
  check_size(schedule);
  const Goal& goal = schedule.goal;
  const Usage& usage = schedule.usage;
  std::string hosts;
  write_list(hosts, goal.hosts, ", ", [&](int host) { hosts += std::to_string(host); });
  std::string out = fmt::format(
      R"({{"format": "{}", "version": {}, "name": {}, "fifo_depth": {},
 "goal": {{"operation": "{}", "ranks": {}, "chunks_per_block": {}, "root": {}, "hosts": [{}],
  "in_place": {}, "uniform": {}, "shared_arrays": {}, "team": {}, "gather_inner": {}}},
 "usage": {{"either_placement": {}, "message_bytes": {}, "min_bytes": {}, "max_bytes": {}}},
 "ranks": [)",
      kFormat, kVersion, json::quote(schedule.name), schedule.fifo_depth, name_of(goal.operation),
      goal.ranks, goal.chunks_per_block, goal.root, hosts, goal.in_place, goal.uniform,
      goal.shared_arrays, goal.team, goal.gather_inner, usage.either_placement, usage.message_bytes,
      usage.min_bytes, usage.max_bytes);
  write_list(out, schedule.ranks, ",", [&](const Schedule::Rank& rank) { write_rank(out, rank); });
  out += "\n]}\n";
  return out;
}

}  // namespace plait
