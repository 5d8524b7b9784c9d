#include <array>
#include <memory>
#include <utility>

#include "cli/command.h"
#include "cli/output.h"
#include "core/fail.h"
#include "core/names.h"
#include "plait/algorithms.h"
#include "plait/formats.h"
#include "plait/msccl.h"
#include "plait/verify.h"
#include "schedule/goal.h"

namespace plait::cli {
namespace {

struct Flags {
  std::string operation;
  std::string algorithm;
  std::string format;
  std::string output;
  int hosts = 1;
  bool gather_outer = false;
  Goal goal;
};

bool wants_xml(const Flags& flags) {
  constexpr std::array<std::string_view, 2> kFormats{"json", "xml"};
  if (flags.format.empty()) return flags.output.ends_with(".xml");
  return index_of_name("format", flags.format, kFormats) == 1;
}

int run(const Flags& flags) {
  const bool xml = wants_xml(flags);
  Goal goal = flags.goal;
  goal.operation = parse_operation(flags.operation);
  goal.gather_inner = !flags.gather_outer;
  const bool in_place = std::exchange(goal.in_place, false);
  check_goal(goal);
  if (flags.hosts != 1) spread_over_hosts(goal, flags.hosts);
  if (flags.algorithm.empty() && goal.operation != Operation::custom) {
    fail("{}: choose an --algorithm from {}", name_of(goal.operation),
         join_names(algorithms_for(goal)));
  }
  Schedule schedule = make_schedule(goal, flags.algorithm);
  schedule.goal.in_place = in_place;
  // Blocks can change places only if they are all of one size.
  schedule.goal.uniform = in_place && goal.operation == Operation::all_to_all;
  const ProvedSchedule proof = prove(std::move(schedule));
  write_text(flags.output, xml ? to_msccl_xml(proof.schedule()) : to_json(proof.schedule()));
  return 0;
}

Command make_command() {
  const auto flags = std::make_shared<Flags>();
  Goal& goal = flags->goal;
  return {"schedule",
          "Write a built-in algorithm's schedule as JSON or MSCCL XML",
          {{"operation", "Such as all_reduce or linear_reduce_scatter", &flags->operation, true},
           {"-a,--algorithm", "Leave it out to see the choices", &flags->algorithm},
           {"-n,--ranks", "The number of ranks", &goal.ranks, true},
           {"--root", "The root rank", &goal.root},
           {"--hosts", "Split the ranks in order over this many hosts", &flags->hosts},
           {"--in-place", "For calls whose output is their input", &goal.in_place},
           {"--shared-arrays", "Peers may touch a rank's input and output", &goal.shared_arrays},
           {"--team", "The ranks that gather together, or that share experts", &goal.team},
           {"--gather-outer", "On a grid, ranks that reduce together are adjacent",
            &flags->gather_outer},
           {"--format", "json or xml; by default xml only for an output named so", &flags->format},
           {"-o,--output", "The file to write, in place of standard output", &flags->output}},
          [flags] { return run(*flags); }};
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
