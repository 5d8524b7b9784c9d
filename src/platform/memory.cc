#include "platform/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "core/arithmetic.h"
#include "core/fail.h"
#include "plait/tensor.h"

namespace plait {

std::shared_ptr<void> allocate(int64_t bytes) {
  constexpr int64_t kHugePage = 2 * kMiB;
  const int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : kCacheLine;
  // Aligned by hand: glibc reuses a freed block for malloc far more readily than for memalign.
  void* block = std::malloc(bytes + alignment);
  if (block == nullptr) fail("could not allocate {} bytes", bytes);
  auto* data = reinterpret_cast<void*>(round_up(reinterpret_cast<int64_t>(block), alignment));
  if (alignment == kHugePage) madvise(data, bytes, MADV_HUGEPAGE);  // only a hint
  return {data, [block](void*) { std::free(block); }};
}

Tensor empty(const Dims& shape, DType dtype) {
  Tensor tensor(TensorView(nullptr, dtype, shape));
  tensor.owner = allocate(tensor.bytes());
  tensor.data = tensor.owner.get();
  return tensor;
}

}  // namespace plait
