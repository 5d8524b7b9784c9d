#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "core/fail.h"
#include "formats/msccl.h"
#include "formats/schedule_json.h"
#include "plait/formats.h"
#include "schedule/text.h"

namespace plait {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{1} << 29;

void check_length(size_t bytes) {
  if (bytes > kMaxFileBytes) {
    fail("the file is past the limit of {}", describe_bytes(kMaxFileBytes));
  }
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
