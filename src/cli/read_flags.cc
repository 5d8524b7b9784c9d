#include "cli/read_flags.h"

#include <charconv>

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

}  // namespace plait::cli
