#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace plait {

inline constexpr int64_t kHugePage = int64_t{2} << 20;

// Bytes aligned to a cache line, on huge pages where they are many. Throws when memory runs out.
std::shared_ptr<void> allocate(int64_t bytes);

// For what is read again and again, such as a weight. Blocks too small for huge pages of their own
// share some, which are freed with the last of them.
std::shared_ptr<void> allocate_lasting(int64_t bytes);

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

// A workspace for the length of a call, borrowed on first use from those that the thread keeps.
// The same thread must destroy it.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (workspace_ != nullptr) give_back();
  }

  std::byte* reserve(int64_t bytes);
  // On a GPU it is good for what the thread's stream gets until the scratch is destroyed.
  std::byte* reserve(int64_t bytes, int device);

 private:
  struct Kept;
  void give_back();

  Kept* workspace_ = nullptr;
};

}  // namespace plait
