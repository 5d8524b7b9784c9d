#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "plait/formats.h"

namespace plait::cli {

// The options of the commands that read a schedule.
struct ReadFlags {
  void add_to(std::vector<Argument>& arguments);
  ReadOptions options() const;

  std::string collective;
  std::string root;
};

}  // namespace plait::cli
