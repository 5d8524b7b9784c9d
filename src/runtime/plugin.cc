#include "runtime/plugin.h"

#include <dlfcn.h>

#include "core/fail.h"
#include "platform/plugins.h"

namespace plait {

std::string mpi_plugin_path() { return plugin_path("PLAIT_MPI_PLUGIN", "libplait_mpi.so"); }

MpiWorld open_mpi_world(std::optional<int> communicator, const Greeting& own) {
  const std::string path = mpi_plugin_path();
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
