#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/group.h"
#include "plait/transport.h"

// The ways to form a group.

namespace plait {

struct GroupOptions {
  // The seconds that one wait may take. With none, a rank waits for live peers without limit.
  std::optional<double> timeout = 300;
  // Called now and then during a long wait. It throws to end that wait, and the group with it.
  std::function<void()> check_interrupt;
};

// The group of the processes that `plait run`, torchrun or mpirun started; alone, a group of one.
// Later calls return the same group, and ignore their options.
Group init(const GroupOptions& options = {});

// Runs `body` on that many ranks, which are threads of this process, each bound to its share of the
// cores. Throws the first failure, once all have ended.
void spawn(int ranks, const std::function<void(const Group&)>& body,
           const GroupOptions& options = {});

// For a launcher of your own: what a process must be told.
struct Membership {
  int rank = 0;
  int size = 1;
  // The same on all ranks, and on no other job that is starting on these hosts.
  std::string job;
  // Each rank's host_identity(). Empty means that all share this host.
  std::vector<std::string> hosts;
  // Needed if there are several hosts.
  std::shared_ptr<Transport> transport;
};
Group connect(const Membership& membership, const GroupOptions& options = {});

// Equal for processes that can share memory. The environment variable PLAIT_HOST overrides it.
std::string host_identity();

// The ranks of an MPI communicator, given as MPI_Comm_c2f(comm). All of them call it. Plait works
// on a duplicate, and leaves MPI_Init and MPI_Finalize to the program.
Group connect_mpi(int fortran_communicator, const GroupOptions& options = {});

}  // namespace plait
