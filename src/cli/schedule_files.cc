#include "cli/schedule_files.h"

#include <charconv>
#include <cstdio>

#include "core/fail.h"

namespace plait::cli {

void ReadFlags::add_to(std::vector<Argument>& arguments) {
  arguments.push_back(
      {"--collective", "What a custom file should compute, such as all_reduce", &collective});
  arguments.push_back({"--root", "The root rank, which MSCCL files do not state", &root});
}

ReadOptions ReadFlags::options() const {
  ReadOptions options;
  if (!collective.empty()) options.collective = parse_operation(collective);
  if (root.empty()) return options;
  int rank = 0;
  const auto [end, error] = std::from_chars(root.data(), root.data() + root.size(), rank);
  if (error != std::errc() || end != root.data() + root.size()) {
    fail("--root takes a rank, not '{}'", root);
  }
  options.root = rank;
  return options;
}

void write_text(const std::string& path, std::string_view text) {
  const bool is_file = !path.empty() && path != "-";
  const std::string action = "write " + (is_file ? path : "the output");
  FILE* file = is_file ? std::fopen(path.c_str(), "wb") : stdout;
  if (file == nullptr) fail_system(action);
  const bool is_written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if ((is_file ? std::fclose(file) : std::fflush(file)) != 0 || !is_written) fail_system(action);
}

}  // namespace plait::cli
