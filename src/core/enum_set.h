#pragma once

#include <cstdint>

namespace plait {

// A bit for each enumerator of one enum.
using EnumSet = uint32_t;

template <typename... Enums>
constexpr EnumSet set_of(Enums... values) {
  return ((EnumSet{1} << static_cast<int>(values)) | ...);
}

template <typename Enum>
constexpr bool has(EnumSet set, Enum value) {
  return (set & set_of(value)) != 0;
}

}  // namespace plait
