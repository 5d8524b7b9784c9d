#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "plait/formats.h"

// What the commands that read and write schedules share.

namespace plait::cli {

struct ReadFlags {
  void add_to(std::vector<Argument>& arguments);
  ReadOptions options() const;

  std::string collective;
  std::string root;
};

// To standard output if the path is empty or "-".
void write_text(const std::string& path, std::string_view text);

}  // namespace plait::cli
