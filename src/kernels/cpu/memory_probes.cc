#include "kernels/memory_probes.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/memory_probes.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

void scale_floats(float* values, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_floats(load_floats(values + i) * hn::Set(kFloats, factor), values + i);
  }
}

uint32_t digest_streams(const void* bytes, int64_t count, int streams) {
  constexpr int kLineWords = 16;
  // An odd number of lines, so that the streams fall into different sets of the cache.
  const int64_t length = ((count / streams / (4 * kLineWords) - 1) | 1) * kLineWords;
  Words digest = hn::Zero(kWords);
  for (int64_t i = 0; i < length; i += kLineWords) {
    const uint32_t* line = static_cast<const uint32_t*>(bytes) + i;
    for (int stream = 0; stream < streams; ++stream, line += length) {
      __builtin_prefetch(line + 16 * kLineWords);
      PLAIT_UNROLL
      for (int word = 0; word < kLineWords; word += kLanes) {
        digest = digest ^ hn::LoadU(kWords, line + word);
      }
    }
  }
  return hn::GetLane(hn::SumOfLanes(kWords, digest));
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(digest_streams);
HWY_EXPORT(scale_floats);

void scale_in_place(float* values, int64_t count, float factor) {
  HWY_DYNAMIC_DISPATCH(scale_floats)(values, count, factor);
}

uint32_t read_streams(const void* bytes, int64_t count, int streams) {
  return HWY_DYNAMIC_DISPATCH(digest_streams)(bytes, count, streams);
}

}  // namespace plait::kernels
#endif
