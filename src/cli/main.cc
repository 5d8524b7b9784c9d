#include <CLI/CLI.hpp>

#include <algorithm>
#include <iostream>

#include "cli/command.h"

namespace plait::cli {
namespace {

constexpr int kCannotRun = 2;

std::vector<Command (*)()>& registered() {
  static std::vector<Command (*)()> makers;
  return makers;
}

void add_argument(CLI::App& parser, const Argument& argument) {
  std::visit(
      [&]<typename T>(T* value) {
        if constexpr (std::is_same_v<T, bool>) {
          parser.add_flag(argument.names, *value, argument.help);
        } else {
          CLI::Option* option = parser.add_option(argument.names, *value, argument.help);
          if constexpr (std::is_same_v<T, std::vector<int64_t>>) option->delimiter(',');
          if (argument.required) {
            option->required();
          } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
            if (*value != T{}) option->capture_default_str();
          }
        }
      },
      argument.value);
}

int run(int argc, char** argv) {
  std::vector<Command> commands;
  for (const auto make : registered()) commands.push_back(make());
  std::sort(commands.begin(), commands.end(),
            [](const Command& a, const Command& b) { return a.name < b.name; });

  CLI::App app("Linear layers across ranks, run as proved schedules.", "plait");
  app.set_version_flag("--version", "plait " PLAIT_VERSION);
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App* parser = app.add_subcommand(command.name, command.help);
    for (const Argument& argument : command.arguments) add_argument(*parser, argument);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kCannotRun;
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return command.run();
  }
  std::cerr << app.help();
  return kCannotRun;
}

}  // namespace

Registration::Registration(Command (*make)()) { registered().push_back(make); }

}  // namespace plait::cli

int main(int argc, char** argv) {
  try {
    return plait::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "plait: " << error.what() << '\n';
    return plait::cli::kCannotRun;
  }
}
