#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace plait {

// Bytes aligned to a cache line, on huge pages where they are many. Throws when memory runs out.
std::shared_ptr<void> allocate(int64_t bytes);

// Memory that is kept from call to call, so that only the largest call so far allocates.
class Workspace {
 public:
  // At least `bytes` bytes. The contents are lost when it has to grow.
  std::byte* reserve(int64_t bytes) {
    if (bytes > capacity_) {
      *this = {};
      memory_ = allocate(bytes);
      capacity_ = bytes;
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
  int64_t capacity_ = -1;
};

}  // namespace plait
