#include "platform/plugins.h"

#include <dlfcn.h>

#include <string_view>

#include "platform/environment.h"

namespace plait {

std::string plugin_path(const char* variable, const char* file) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&plugin_path), &library);
  const std::string_view own = library.dli_fname;
  return environment_text(variable).value_or(std::string(own.substr(0, own.rfind('/') + 1)) + file);
}

}  // namespace plait
