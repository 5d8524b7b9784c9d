#include "kernels/instruction_sets.h"

#include "core/names.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/instruction_sets.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

int64_t compiled_target() { return HWY_TARGET; }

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
      for (int word = 0; word < kLineWords; word += kLanes)
        digest = digest ^ hn::LoadU(kWords, line + word);
    }
  }
  return hn::GetLane(hn::SumOfLanes(kWords, digest));
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {
namespace {

std::string_view name_of_target(int64_t target) {
  return target == HWY_AVX3   ? "avx512"
         : target == HWY_AVX2 ? "avx2"
         : target == HWY_NEON ? "neon"
                              : "portable";
}

const std::vector<int64_t>& runnable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

HWY_EXPORT(compiled_target);
HWY_EXPORT(digest_streams);
HWY_EXPORT(scale_floats);

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const int64_t target : runnable_targets()) names.push_back(name_of_target(target));
  return names;
}

std::string_view instruction_set_in_use() {
  return name_of_target(HWY_DYNAMIC_DISPATCH(compiled_target)());
}

void use_instruction_set(std::string_view name) {
  const int index = index_of_name("instruction set", name, instruction_sets());
  hwy::SetSupportedTargetsForTest(runnable_targets()[index]);
}

void scale_in_place(float* values, int64_t count, float factor) {
  HWY_DYNAMIC_DISPATCH(scale_floats)(values, count, factor);
}

uint32_t read_streams(const void* bytes, int64_t count, int streams) {
  return HWY_DYNAMIC_DISPATCH(digest_streams)(bytes, count, streams);
}

}  // namespace plait::kernels
#endif
