#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "cli/command.h"
#include "tools/launcher.h"

namespace plait::cli {
namespace {

struct Arguments {
  int ranks = 0;
  std::vector<std::string> command;
};

int become(std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int cause = errno;
  fmt::print(stderr, "plait: could not run '{}': {}\n", command.front(), std::strerror(cause));
  return cause == ENOENT ? 127 : 126;  // as a shell does
}

Command make_command() {
  const auto given = std::make_shared<Arguments>();
  return Command{"run",
                 "Start ranks on this host: plait run -n 2 -- python serve.py",
                 {{"-n,--ranks", "How many", &given->ranks, true},
                  {"command", "What each runs, after --", &given->command, true}},
                 [given] { return launch(given->ranks, [&] { return become(given->command); }); }};
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
