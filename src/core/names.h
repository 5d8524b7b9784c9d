#pragma once

#include <span>
#include <string>
#include <string_view>

namespace plait {

// "a, b, c"
std::string join_names(std::span<const std::string_view> names);

// The position of `name` among `names`. Throws "unknown <what> '<name>'" with the list.
int index_of_name(std::string_view what, std::string_view name,
                  std::span<const std::string_view> names);

}  // namespace plait
