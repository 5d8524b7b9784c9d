#include "runtime/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/fail.h"
#include "platform/environment.h"

namespace plait {
namespace {

std::string beside_this_library() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&beside_this_library), &library);
  return std::filesystem::path(library.dli_fname).replace_filename("libplait_mpi.so");
}

}  // namespace

MpiWorld open_mpi_world(std::optional<int> communicator, const Greeting& own) {
  const std::string path = environment_text("PLAIT_MPI_PLUGIN").value_or(beside_this_library());
  // Global, because Open MPI's own plug-ins look for its symbols there.
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = plugin != nullptr ? dlsym(plugin, "plait_open_mpi_world") : nullptr;
  if (entry == nullptr) {
    fail(
        "running under MPI needs Plait's MPI plug-in, which could not be loaded: {}. Install Plait "
        "from source where MPI's headers are present, or set PLAIT_MPI_PLUGIN to a built one",
        dlerror());
  }
  MpiWorld world;
  reinterpret_cast<decltype(&plait_open_mpi_world)>(entry)(communicator ? &*communicator : nullptr,
                                                           &own, &world);
  return world;
}

}  // namespace plait
