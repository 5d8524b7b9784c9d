#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/transport.h"

// MPI's binary interface differs between its makers, so Plait reaches it through a small library
// that is built against the user's MPI and loaded on first use.

namespace plait {

// What each rank tells the others when a group forms.
struct Greeting {
  uint64_t job = 0;
  uint64_t host = 0;
};

struct MpiWorld {
  int rank = 0;
  std::vector<Greeting> greetings;  // of every rank
  std::shared_ptr<Transport> transport;
};

// Where the plug-in is looked for.
std::string mpi_plugin_path();

// On a communicator's Fortran handle, or else on MPI_COMM_WORLD, starting MPI if nobody has.
MpiWorld open_mpi_world(std::optional<int> communicator, const Greeting& own);

}  // namespace plait

// The plug-in's one entry point.
extern "C" void plait_open_mpi_world(const int* communicator, const plait::Greeting* own,
                                     plait::MpiWorld* world);
