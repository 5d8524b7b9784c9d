#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

// A subcommand describes its arguments as data. Only main.cc includes the parser, whose header
// takes longer to compile than any of these files.

namespace plait::cli {

struct Argument {
  // "-n,--ranks" for an option, or a bare word for a positional argument.
  std::string names;
  std::string help;
  // Holds the default, and gets the value. A bool is a flag.
  std::variant<bool*, int*, int64_t*, double*, std::string*, std::vector<int64_t>*,
               std::vector<std::string>*>
      value;
  bool required = false;
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments;
  // Returns the exit status, and owns what the arguments point to. An Error gives status 2.
  std::function<int()> run;
};

// One of these at namespace scope adds a subcommand to `plait`.
struct Registration {
  explicit Registration(Command (*make)());
};

}  // namespace plait::cli
