#pragma once

#include <string_view>
#include <utility>

namespace plait {

// How many forks lie between the first process and this one.
int fork_generation();

// Owns a file descriptor. A forked child closes its copy at once, because a copy that outlived the
// parent would hide the parent's death from its peers.
class Descriptor {
 public:
  Descriptor() = default;
  // Takes a system call's result. If that is -1, throws "could not <action>".
  Descriptor(int number, std::string_view action);
  Descriptor(Descriptor&& other) noexcept { swap(other); }
  Descriptor& operator=(Descriptor other) noexcept {
    swap(other);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  void swap(Descriptor& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(generation_, other.generation_);
  }

  int number_ = -1;
  int generation_ = 0;
};

}  // namespace plait
