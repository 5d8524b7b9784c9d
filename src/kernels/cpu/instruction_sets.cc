#include "kernels/instruction_sets.h"

#include "core/names.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/instruction_sets.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

int64_t compiled_target() { return HWY_TARGET; }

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

}  // namespace plait::kernels
#endif
