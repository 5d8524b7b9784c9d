// Forming a group of processes.

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <mutex>
#include <sstream>

#include "ops/group_options.h"
#include "platform/environment.h"
#include "platform/random.h"
#include "runtime/group_state.h"
#include "runtime/plugin.h"
#include "runtime/shm/rendezvous.h"

namespace plait {
namespace {

bool is_running(int process) { return kill(process, 0) == 0 || errno != ESRCH; }

// `plait run` lists its ranks' processes, so one that dies before it joins is noticed too.
std::vector<int> ranks_that_ended(int own_rank) {
  std::istringstream list(environment_text("PLAIT_PROCESSES").value_or(""));
  std::vector<int> ended;
  int process = 0;
  for (int rank = 0; list >> process; ++rank) {
    if (is_running(process)) continue;
    if (rank == own_rank) return {};  // the list is from another namespace of process ids
    ended.push_back(rank);
  }
  return ended;
}

Group join(std::string_view operation, const Membership& given, const GroupOptions& options,
           bool is_launched) {
  const Patience patience = patience_of(operation, options);
  constexpr int kMaxRanks = 1 << 14;
  if (given.size > kMaxRanks) {
    fail("{}: a group has at most {} ranks, not {}", operation, kMaxRanks, given.size);
  }
  if (given.rank < 0 || given.rank >= given.size) {
    fail("{}: there is no rank {} in a group of {}", operation, given.rank, given.size);
  }
  if (!given.hosts.empty() && std::ssize(given.hosts) != given.size) {
    fail("{}: hosts lists {} ranks, not {}", operation, given.hosts.size(), given.size);
  }
  std::vector<int> hosts(given.size);
  for (size_t rank = 0; rank < given.hosts.size(); ++rank) {
    const auto first = std::find(given.hosts.begin(), given.hosts.end(), given.hosts[rank]);
    hosts[rank] = static_cast<int>(first - given.hosts.begin());
  }
  Members members(given.rank, hosts);
  if (!members.remote.empty()) {
    if (!given.transport) {
      fail("{}: the ranks are on several hosts, so they need a transport", operation);
    }
    members.transport = given.transport;
  }
  try {
    // Groups of one must not meet each other by their common name.
    meet_on_host(members, given.size == 1 ? std::to_string(random_bits()) : given.job, patience,
                 [&] { return is_launched ? ranks_that_ended(given.rank) : std::vector<int>(); });
  } catch (const Error& error) {
    if (members.transport) Remote(members).close({0, true, cause_of(error.what())});
    fail("{}: {}", operation, error.what());
  }
  return Group(GroupState::make(std::move(members), patience));
}

Group join_mpi(std::string_view operation, std::optional<int> communicator,
               const GroupOptions& options) {
  const MpiWorld world = open_mpi_world(communicator, {random_bits(), digest_of(host_identity())});
  Membership membership{.rank = world.rank,
                        .size = static_cast<int>(world.greetings.size()),
                        .job = std::to_string(world.greetings.front().job),
                        .transport = world.transport};
  for (const Greeting& greeting : world.greetings) {
    membership.hosts.push_back(std::to_string(greeting.host));
  }
  return join(operation, membership, options, false);
}

Group join_launched(const GroupOptions& options) {
  const auto size = environment_integer("WORLD_SIZE");
  const auto job = environment_text("PLAIT_JOB");
  const auto elastic_job = environment_text("TORCHELASTIC_RUN_ID");
  auto mpi_size = environment_integer("OMPI_COMM_WORLD_SIZE");
  if (!mpi_size) mpi_size = environment_integer("PMI_SIZE");
  // mpirun may start another launcher, and a script under mpirun may set WORLD_SIZE itself.
  if (!job && !elastic_job && (mpi_size || environment_text("PMIX_RANK")) && mpi_size != 1) {
    Group group = join_mpi("init", std::nullopt, options);
    if (mpi_size && group.size() != *mpi_size) {
      fail(
          "init: mpirun started {} ranks but MPI counts {}; Plait's MPI plug-in was built for "
          "another MPI",
          *mpi_size, group.size());
    }
    return group;
  }
  if (!size) return join("init", {}, options, false);

  const auto rank = environment_integer("RANK");
  const auto port = environment_text("MASTER_PORT");
  if (!rank) fail("init: WORLD_SIZE is set but RANK is not");
  if (!job && !port && *size > 1) {
    fail("init: WORLD_SIZE is set, but neither PLAIT_JOB nor MASTER_PORT names the job");
  }
  if (environment_integer("LOCAL_WORLD_SIZE").value_or(*size) != *size) {
    fail(
        "init: the job spans several hosts; start it with mpirun, or use the torch.distributed "
        "backend");
  }
  const std::string name = job.value_or(fmt::format(
      "{}:{} {} {}", environment_text("MASTER_ADDR").value_or(""), port.value_or(""),
      elastic_job.value_or(""), environment_text("TORCHELASTIC_RESTART_COUNT").value_or("")));
  return join("init", {*rank, *size, name}, options, job.has_value());
}

}  // namespace

std::string host_identity() {
  if (auto given = environment_text("PLAIT_HOST")) return std::move(*given);
  // Ranks meet at an abstract socket, which takes one kernel, network namespace and user.
  std::string boot;
  struct stat network {};
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot) ||
      stat("/proc/self/ns/net", &network) != 0) {
    fail("could not tell from /proc which host this is; set PLAIT_HOST to its name");
  }
  return fmt::format("{}/{}/{}", boot, network.st_ino, geteuid());
}

Group init(const GroupOptions& options) {
  static std::mutex mutex;
  // Never destroyed: a thread may still be in a call at exit.
  static const Group* group = nullptr;
  static int generation = 0;
  const std::lock_guard lock(mutex);
  if (group == nullptr || generation != fork_generation()) {
    // A forked child is no rank of its parent's job.
    group = new Group(group == nullptr ? join_launched(options) : join("init", {}, options, false));
    generation = fork_generation();
  }
  return *group;
}

Group connect(const Membership& membership, const GroupOptions& options) {
  return join("connect", membership, options, false);
}

Group connect_mpi(int fortran_communicator, const GroupOptions& options) {
  return join_mpi("connect_mpi", fortran_communicator, options);
}

}  // namespace plait
