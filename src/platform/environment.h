#pragma once

#include <optional>
#include <string>

namespace plait {

// An environment variable's value; none if it is unset or empty.
std::optional<std::string> environment_text(const char* name);

// The same, and throws if the value is not a whole number.
std::optional<int> environment_integer(const char* name);

}  // namespace plait
