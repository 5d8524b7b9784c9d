#pragma once

#include <string>

namespace plait {

// The path that the environment variable gives, or else that file beside this library.
std::string plugin_path(const char* variable, const char* file);

}  // namespace plait
