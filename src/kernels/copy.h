#pragma once

#include <cstddef>
#include <cstdint>

namespace plait {

// Lines that a reader on another core still holds are slow to get back. From this size on it pays
// to do without them, by streaming.
inline constexpr int64_t kWorthStreamingToPeerBytes = 16 << 10;
// An output this large would only push all else out of the caches.
inline constexpr int64_t kStreamingBytes = 8 << 20;

// Like memcpy, and faster where another core holds the lines. `streams` writes past the caches, for
// a destination that is too large to stay in them.
void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, bool streams = false);

}  // namespace plait
