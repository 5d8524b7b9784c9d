#include <fmt/core.h>
#include <unistd.h>

#include <set>

#include "cli/command.h"
#include "core/arithmetic.h"
#include "plait/cuda.h"
#include "plait/kernels.h"
#include "plait/support.h"
#include "plait/threads.h"
#include "platform/topology.h"
#include "runtime/plugin.h"

namespace plait::cli {
namespace {

int info() {
  const Topology& host = host_topology();
  std::set<int> nodes;
  for (const Core& core : host.cores) nodes.insert(core.node);
  fmt::print("plait {}\n", PLAIT_VERSION);
  fmt::print("CPU: {}\n", host.cpu_model);
  fmt::print("Instruction set: {}\n", instruction_set());
  fmt::print("Topology: {} core(s) on {} NUMA node(s); {} thread(s) by default\n",
             host.cores.size(), nodes.size(), num_threads());
  fmt::print("Caches: {} KiB, {} KiB, {} KiB\n", host.l1_bytes / kKiB, host.l2_bytes / kKiB,
             host.l3_bytes / kKiB);
  fmt::print("Engines: shared memory; MPI ({}); CUDA ({} GPUs that this build can use)\n",
             access(mpi_plugin_path().c_str(), R_OK) == 0 ? "its plug-in is there" : "no plug-in",
             cuda::device_count());
  fmt::print("\n{}", support_table());
  return 0;
}

Command make_command() {
  return {"info", "Describe this machine, and what Plait supports", {}, info};
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
