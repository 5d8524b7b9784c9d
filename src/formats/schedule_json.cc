#include "formats/schedule_json.h"

#include <algorithm>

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
    for (const Value& host : *hosts) goal.hosts.push_back(host.small_integer());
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

Slice read_slice(const Value& array, int rank) {
  const int size = array.size();
  if (size < 2 || size > 4) {
    fail(
        "line {}: a slice is [buffer, index, count, rank] or [\"message\", peer, count, channel], "
        "of which the last two may be left out",
        array.line());
  }
  const auto number = [&](int index, int otherwise) {
    return index < size ? array.item(index).small_integer() : otherwise;
  };
  const auto buffer = read_name<Buffer>(array.item(0), "buffer", kBufferNames);
  if (buffer == Buffer::message) return message(number(1, 0), number(2, 1), number(3, 0));
  return {number(3, rank), buffer, number(1, 0), number(2, 1)};
}

std::vector<Slice> read_slices(const Value& array, int rank) {
  std::vector<Slice> slices;
  slices.reserve(array.size());
  for (const Value& slice : array) slices.push_back(read_slice(slice, rank));
  return slices;
}

Task read_task(const Value& object, int rank) {
  for (size_t kind = 0; kind < kTaskKindNames.size(); ++kind) {
    const std::string_view name = kTaskKindNames[kind];
    const std::optional<Value> value = object.find(name);
    if (!value) continue;
    Task task{.kind = static_cast<TaskKind>(kind), .line = object.line()};
    if (task.kind == TaskKind::signal) {
      object.allow_keys({name});
      task.tag = value->small_integer();
    } else if (task.kind == TaskKind::wait) {
      object.allow_keys({name, "peer"});
      task.tag = value->small_integer();
      task.peer = object["peer"].small_integer();
    } else {
      object.allow_keys({name, "to", "epilogue"});
      task.sources = read_slices(*value, rank);
      task.destinations = read_slices(object["to"], rank);
      read(object, "epilogue", task.epilogue);
    }
    return task;
  }
  fail("line {}: a task has one of the keys {}", object.line(), join_names(kTaskKindNames));
}

void read_rank(const Value& object, int id, Schedule::Rank& rank, SizeLimits& limits) {
  object.allow_keys({"scratch", "queues"});
  if (const auto scratch = object.find("scratch")) {
    for (const Value& chunk : *scratch) {
      if (chunk.size() != 2) fail("line {}: a scratch chunk is [format, extent]", chunk.line());
      at_line(chunk.line(), [&] { limits.add_chunks(1); });
      rank.scratch.push_back({read_name<Format>(chunk.item(0), "format", kFormatNames),
                              chunk.item(1).small_integer()});
    }
  }
  for (const Value& queue : object["queues"]) {
    at_line(queue.line(), [&] { limits.add_queues(1); });
    std::vector<Task>& tasks = rank.queues.emplace_back().tasks;
    for (const Value& task : queue) {
      tasks.push_back(read_task(task, id));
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

void write_slices(std::string& out, const std::vector<Slice>& slices, int rank) {
  out += '[';
  write_list(out, slices, ",", [&](const Slice& slice) {
    const bool is_message = slice.buffer == Buffer::message;
    const bool needs_last = is_message ? slice.index != 0 : slice.rank != rank;
    out += fmt::format(R"(["{}",{})", name_of(slice.buffer), is_message ? slice.rank : slice.index);
    if (needs_last || slice.count != 1) out += fmt::format(",{}", slice.count);
    if (needs_last) out += fmt::format(",{}", is_message ? slice.index : slice.rank);
    out += ']';
  });
  out += ']';
}

void write_task(std::string& out, const Task& task, int rank) {
  out += fmt::format("\n{{\"{}\":", name_of(task.kind));
  if (task.kind == TaskKind::signal) {
    out += std::to_string(task.tag);
  } else if (task.kind == TaskKind::wait) {
    out += fmt::format(R"({},"peer":{})", task.tag, task.peer);
  } else {
    write_slices(out, task.sources, rank);
    out += R"(,"to":)";
    write_slices(out, task.destinations, rank);
    if (task.epilogue) out += R"(,"epilogue":true)";
  }
  out += '}';
}

void write_rank(std::string& out, const Schedule::Rank& rank, int id) {
  out += "\n  {\"scratch\": [";
  write_list(out, rank.scratch, ", ", [&](const ChunkType& chunk) {
    out += fmt::format(R"(["{}", {}])", name_of(chunk.format), chunk.extent);
  });
  out += "], \"queues\": [";
  write_list(out, rank.queues, ", ", [&](const Queue& queue) {
    out += '[';
    write_list(out, queue.tasks, ",", [&](const Task& task) { write_task(out, task, id); });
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
  const Value ranks = root["ranks"];
  if (ranks.size() != schedule.goal.ranks) {
    fail("line {}: the goal has {} ranks, but {} are listed", root["ranks"].line(),
         schedule.ranks.size(), ranks.size());
  }
  int id = 0;
  for (const Value& rank : ranks) {
    read_rank(rank, id, schedule.ranks[id], limits);
    ++id;
  }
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
  write_list(out, schedule.ranks, ",", [&](const Schedule::Rank& rank) {
    write_rank(out, rank, static_cast<int>(&rank - schedule.ranks.data()));
  });
  out += "\n]}\n";
  return out;
}

}  // namespace plait
