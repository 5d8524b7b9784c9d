#pragma once

#include <algorithm>
#include <cstdint>

namespace plait {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

// Half-open.
struct Range {
  constexpr int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;

  int64_t begin = 0;
  int64_t end = 0;
};

// One part of `count` things, as numpy.array_split cuts them: the first parts get one more.
constexpr Range split(int64_t count, int64_t parts, int64_t part) {
  const int64_t each = count / parts;
  const int64_t extra = count % parts;
  const int64_t begin = part * each + std::min(part, extra);
  return {begin, begin + each + (part < extra ? 1 : 0)};
}

}  // namespace plait
