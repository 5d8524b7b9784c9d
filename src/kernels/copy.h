#pragma once

#include <cstddef>
#include <cstdint>

namespace plait {

// Like memcpy, and faster where another core holds the lines. `streams` writes past the caches, for
// a destination that is too large to stay in them.
void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, bool streams = false);

}  // namespace plait
