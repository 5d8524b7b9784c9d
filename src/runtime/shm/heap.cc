#include "runtime/shm/heap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

#include "core/fail.h"
#include "platform/memory.h"
#include "runtime/shm/segment.h"

namespace plait {
namespace {

// Room for all the host's memory on every rank, within a small part of the address space.
int64_t stretch_for(int ranks) {
  constexpr uint64_t kAddressSpace = uint64_t{1} << 42;
  const auto memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  return static_cast<int64_t>(
      std::min(std::bit_ceil(memory), std::bit_floor(kAddressSpace / ranks)));
}

}  // namespace

Heap::Heap(Descriptor file, int index, int ranks)
    : file_(std::move(file)),
      stretch_(stretch_for(ranks)),
      total_(ranks * stretch_),
      places_({index * stretch_, (index + 1) * stretch_}) {}

Heap::~Heap() {
  if (base_ != nullptr) munmap(base_, total_);
}

std::byte* Heap::mapped() {
  if (base_ == nullptr) base_ = static_cast<std::byte*>(map_memory_file(file_, total_));
  return base_;
}

std::shared_ptr<void> Heap::allocate(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), getpagesize());
  std::byte* const base = mapped();
  const auto offset = places_.take(size, size >= kHugePage ? kHugePage : 1);
  if (!offset) {
    fail("empty: no room for {} more bytes in this rank's {} of shared memory", bytes, stretch_);
  }
  std::shared_ptr<void> memory(base + *offset, [heap = shared_from_this(), offset = *offset,
                                                size](void*) { heap->release(offset, size); });
  // Taking the pages now turns a lack of memory into an error here, not a signal later.
  while (fallocate(file_.get(), 0, *offset, size) != 0) {
    if (errno != EINTR) fail_system(fmt::format("allocate {} bytes of shared memory", bytes));
  }
  // MADV_COLLAPSE, from Linux 6.1 on: by default shared memory gets huge pages in no other way.
  constexpr int kCollapse = 25;
  if (size >= kHugePage) madvise(memory.get(), size, kCollapse);  // only a hint
  return memory;
}

void Heap::release(int64_t offset, int64_t size) {
  if (generation_ != fork_generation()) return;  // the pages are still the parent's
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
  places_.give_back(offset);
}

std::optional<int64_t> Heap::offset_of(const void* data, int64_t bytes) const {
  const int64_t offset = reinterpret_cast<int64_t>(data) - reinterpret_cast<int64_t>(base_);
  if (base_ == nullptr || offset < 0 || offset + bytes > total_) return std::nullopt;
  return offset;
}

}  // namespace plait
