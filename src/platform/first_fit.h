#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "core/arithmetic.h"

namespace plait {

// Hands out stretches of a range of offsets, each at the lowest place that is free. Any thread may
// call it.
class FirstFit {
 public:
  explicit FirstFit(Range whole) : whole_(whole) {}

  // Nothing if there is no room.
  std::optional<int64_t> take(int64_t size, int64_t alignment) {
    const std::lock_guard lock(mutex_);
    if (size > whole_.size() - used_) return std::nullopt;
    int64_t offset = whole_.begin;
    for (const auto& [start, length] : taken_) {
      if (start - offset >= size) break;
      offset = round_up(start + length, alignment);
    }
    if (size > whole_.end - offset) return std::nullopt;
    taken_[offset] = size;
    used_ += size;
    return offset;
  }

  void give_back(int64_t offset) {
    const std::lock_guard lock(mutex_);
    used_ -= taken_.extract(offset).mapped();
  }

 private:
  Range whole_;
  std::mutex mutex_;
  std::map<int64_t, int64_t> taken_;  // sizes, by offset
  int64_t used_ = 0;
};

}  // namespace plait
