#include "core/names.h"

#include <algorithm>

#include "core/fail.h"

namespace plait {

std::string join_names(std::span<const std::string_view> names) {
  std::string list;
  for (const std::string_view name : names) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

int index_of_name(std::string_view what, std::string_view name,
                  std::span<const std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail("unknown {} '{}'; use one of {}", what, name, join_names(names));
  return static_cast<int>(found - names.begin());
}

}  // namespace plait
