#include "platform/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <list>

#include "core/arithmetic.h"
#include "core/fail.h"
#include "plait/tensor.h"
#include "platform/first_fit.h"
#include "platform/gpu.h"

namespace plait {

std::shared_ptr<void> allocate(int64_t bytes) {
  const int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : kCacheLine;
  // Aligned by hand: glibc reuses a freed block for malloc far more readily than for memalign.
  void* block = std::malloc(bytes + alignment);
  if (block == nullptr) fail("could not allocate {} bytes", bytes);
  auto* data = reinterpret_cast<void*>(round_up(reinterpret_cast<int64_t>(block), alignment));
  if (alignment == kHugePage) madvise(data, bytes, MADV_HUGEPAGE);  // only a hint
  return {data, [block](void*) { std::free(block); }};
}

std::shared_ptr<void> allocate_lasting(int64_t bytes) {
  if (bytes < 64 * kKiB || bytes >= 2 * kHugePage) return allocate(bytes);
  struct Arena {
    explicit Arena(int64_t bytes) : pages(allocate(bytes)), places({0, bytes}) {}

    std::shared_ptr<void> pages;
    FirstFit places;
  };
  // About half of the last huge page that is touched goes unused, which is 2% of this many.
  constexpr int64_t kArenaBytes = 24 * kHugePage;
  // For each thread, as ranks that are threads may be on different nodes. A small one stays, so
  // that a weight which is packed for one call does not wait for new pages.
  thread_local const auto lasting = std::make_shared<Arena>(4 * kHugePage);
  thread_local std::list<std::weak_ptr<Arena>> arenas{lasting};
  arenas.remove_if([](const auto& arena) { return arena.expired(); });
  for (auto next = arenas.begin();; ++next) {
    const auto arena = next != arenas.end() ? next->lock() : std::make_shared<Arena>(kArenaBytes);
    if (next == arenas.end()) next = arenas.insert(next, arena);
    const auto offset = arena ? arena->places.take(bytes, kCacheLine) : std::nullopt;
    if (!offset) continue;
    return {static_cast<std::byte*>(arena->pages.get()) + *offset,
            [arena, offset = *offset](void*) { arena->places.give_back(offset); }};
  }
}

struct Scratch::Kept : Workspace {
  bool is_lent = false;
  cuda::Handle on_gpu;
};

std::byte* Scratch::reserve(int64_t bytes) {
  if (workspace_ == nullptr) {
    // The first that is free, so a repeated call finds each as large as it left it.
    thread_local std::list<Kept> kept;
    const auto free =
        std::find_if(kept.begin(), kept.end(), [](const Kept& k) { return !k.is_lent; });
    workspace_ = free != kept.end() ? &*free : &kept.emplace_back();
    workspace_->is_lent = true;
  }
  return workspace_->reserve(bytes);
}

std::byte* Scratch::reserve(int64_t bytes, int device) {
  if (device == kCpu) return reserve(bytes);
  reserve(0);
  workspace_->on_gpu = cuda::temporary(device, bytes);
  return static_cast<std::byte*>(workspace_->on_gpu.get());
}

void Scratch::give_back() {
  workspace_->on_gpu.reset();
  workspace_->is_lent = false;
}

Tensor empty(const Dims& shape, DType dtype, int device) {
  Tensor tensor(TensorView(nullptr, dtype, shape));
  tensor.device = device;
  tensor.owner =
      device == kCpu ? allocate(tensor.bytes()) : cuda::allocate_result(device, tensor.bytes());
  tensor.data = tensor.owner.get();
  return tensor;
}

}  // namespace plait
