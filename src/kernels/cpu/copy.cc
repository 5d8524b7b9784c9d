#include "kernels/copy.h"

#include <cstring>

#include "core/arithmetic.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/copy.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// An even number of whole lines, to an aligned destination.
template <bool kStreams>
HWY_INLINE void copy_lines(std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr hn::ScalableTag<uint64_t> kTag;
  constexpr int64_t kVector = hn::MaxLanes(kTag) * sizeof(uint64_t);
  // The hardware's prefetcher stops at each page, and a line from another core is long in coming.
  constexpr int64_t kAhead = 1024;
  // It also follows two streams better than one. But two of streaming stores, a power of two apart,
  // can be ten times as slow.
  constexpr int64_t kParts = kStreams ? 1 : 2;
  const int64_t part_bytes = bytes / kParts;
  for (int64_t first = 0; first < part_bytes; first += kCacheLine) {
    PLAIT_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      const int64_t line = first + part * part_bytes;
      if (first + kAhead < part_bytes) hwy::Prefetch(from + line + kAhead);
      PLAIT_UNROLL
      for (int64_t i = 0; i < kCacheLine; i += kVector) {
        const auto values = hn::LoadU(kTag, reinterpret_cast<const uint64_t*>(from + line + i));
        auto* target = reinterpret_cast<uint64_t*>(to + line + i);
        if constexpr (kStreams) {
          hn::Stream(values, kTag, target);
        } else {
          hn::Store(values, kTag, target);
        }
      }
    }
  }
}

void copy_long(std::byte* to, const std::byte* from, int64_t bytes, bool streams) {
  const int64_t head = -reinterpret_cast<int64_t>(to) & (kCacheLine - 1);
  const int64_t body = (bytes - head) / (2 * kCacheLine) * (2 * kCacheLine);
  std::memcpy(to, from, head);
  if (streams) {
    copy_lines<true>(to + head, from + head, body);
    hwy::FlushStream();
  } else {
    copy_lines<false>(to + head, from + head, body);
  }
  std::memcpy(to + head + body, from + head + body, bytes - head - body);
}

}  // namespace plait::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait {

HWY_EXPORT(copy_long);

void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, bool streams) {
  if (bytes > 8 * kCacheLine) return HWY_DYNAMIC_DISPATCH(copy_long)(to, from, bytes, streams);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace plait
#endif
