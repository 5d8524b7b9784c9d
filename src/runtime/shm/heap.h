#pragma once

#include <memory>
#include <optional>

#include "platform/descriptor.h"
#include "platform/first_fit.h"

namespace plait {

// Where `Group::empty` puts arrays, so that the host's other processes can read them in place. Each
// rank allocates from a stretch of its own in one sparse file, and needs no word with the others.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  Heap(Descriptor file, int index, int ranks);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  // The pages go back to the system with the last owner, who may outlive the group.
  std::shared_ptr<void> allocate(int64_t bytes);

  // Where these bytes lie in the file, if they do.
  std::optional<int64_t> offset_of(const void* data, int64_t bytes) const;
  std::byte* address_of(int64_t offset) { return mapped() + offset; }

 private:
  // Most groups never use the heap, so it takes address space only once one does.
  std::byte* mapped();
  void release(int64_t offset, int64_t size);

  Descriptor file_;
  int64_t stretch_;  // bytes for each rank

  int64_t total_;
  int generation_ = fork_generation();
  std::byte* base_ = nullptr;
  FirstFit places_;
};

}  // namespace plait
