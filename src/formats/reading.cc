#include "formats/reading.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "formats/msccl.h"
#include "formats/schedule_json.h"
#include "schedule/goal.h"
#include "schedule/text.h"

namespace plait {
namespace {

void check_length(size_t bytes) {
  if (bytes > kMaxFileBytes)
    fail("the file is past the limit of {}", describe_bytes(kMaxFileBytes));
}

std::string read_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail_system("open it");
  std::string text;
  struct stat status {};
  if (fstat(fileno(file.get()), &status) != 0) fail_system("read it");
  check_length(status.st_size);
  text.reserve(status.st_size);
  std::array<char, 1 << 16> block;
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    check_length(text.size() + count);
    text.append(block.data(), count);
  }
  if (std::ferror(file.get())) fail_system("read it");
  return text;
}

}  // namespace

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

ScheduleFile parse_schedule(std::string_view text, const ReadOptions& options) {
  check_length(text.size());
  // Past any byte-order mark and space, JSON starts with a brace or a comment.
  const size_t first = text.find_first_not_of("\xef\xbb\xbf \t\r\n");
  if (first == std::string_view::npos) fail("line 1: the file is empty");
  const bool is_json = text[first] == '{' || text[first] == '/';
  if (!is_json && text.find('<') == std::string_view::npos) {
    fail("line 1: this is neither MSCCL XML nor Plait's JSON");
  }
  if (text.find('\0') != std::string_view::npos) {
    fail("line 1: this is not UTF-8 text, as it holds a zero byte");
  }
  if (text.find('\n') == std::string_view::npos && text.find('\r') != std::string_view::npos) {
    std::string lines(text);  // they are counted by their line feeds
    std::replace(lines.begin(), lines.end(), '\r', '\n');
    return parse_schedule(lines, options);
  }
  if (is_json) return {from_json(text, options)};
  return msccl::import_program(msccl::parse_xml(text), options);
}

ScheduleFile load_schedule(const std::string& path, const ReadOptions& options) {
  try {
    return parse_schedule(read_file(path), options);
  } catch (const Error& error) {
    fail("{}: {}", printable(path), error.what());
  }
}

}  // namespace plait
