#include "plait/trace.h"

#include <fmt/core.h>

#include <cstdio>

#include "cli/output.h"
#include "cli/read_flags.h"
#include "schedule/text.h"

namespace plait::cli {
namespace {

struct Flags {
  std::string file;
  std::string page;
  std::string chrome;
  ReadFlags read;
  TraceOptions options;
};

int run(const Flags& flags) {
  const Trace trace(load_schedule(flags.file, flags.read.options()).schedule, flags.options);
  std::string page = flags.page;
  if (page.empty() && flags.chrome.empty()) {
    page = flags.file.substr(flags.file.rfind('/') + 1) + ".html";
  }
  if (!page.empty()) write_text(page, trace.html());
  if (!flags.chrome.empty()) write_text(flags.chrome, trace.chrome_json());

  FILE* summary = page == "-" || flags.chrome == "-" ? stderr : stdout;
  if (!trace.report().ok()) fmt::print(summary, "{}\n", describe(trace.report(), flags.file));
  fmt::print(summary, "{}: {} predicted for {}; wrote {}{}{}\n", printable(flags.file),
             describe_seconds(trace.seconds()),
             describe_bytes(static_cast<double>(flags.options.bytes)), printable(page),
             page.empty() || flags.chrome.empty() ? "" : " and ", printable(flags.chrome));
  return 0;
}

Command make_command() {
  const auto flags = std::make_shared<Flags>();
  TraceOptions& options = flags->options;
  Machine& machine = options.machine;
  Command command{
      "trace",
      "Predict a schedule's time and draw its timeline",
      {{"file", "A schedule, as MSCCL XML or Plait's JSON", &flags->file, true},
       {"-o,--output", "The HTML page; by default the file's name and .html, here", &flags->page},
       {"--chrome", "A Chrome trace to write, for Perfetto", &flags->chrome},
       {"--bytes", "The larger of a rank's input and output", &options.bytes},
       {"--hosts", "Split the ranks in order over this many hosts", &options.hosts},
       {"--latency", "Within a host, in seconds", &machine.within_host.latency},
       {"--bandwidth", "Within a host, in bytes a second", &machine.within_host.bandwidth},
       {"--network-latency", "Between hosts, in seconds", &machine.between_hosts.latency},
       {"--network-bandwidth", "Of a host, in bytes a second", &machine.between_hosts.bandwidth},
       {"--memory-bandwidth", "Of a rank, in bytes a second", &machine.memory_bandwidth},
       {"--flops", "Of a rank, a second", &machine.flops},
       {"--matmul-flops", "The work in one rank's matmul tasks", &options.matmul_flops}}};
  flags->read.add_to(command.arguments);
  command.run = [flags] { return run(*flags); };
  return command;
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
