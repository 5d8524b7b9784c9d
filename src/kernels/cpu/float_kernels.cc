#include "kernels/tile_kernel.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/float_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/entries-inl.h"
#include "kernels/cpu/float_atoms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

template <WeightKind... kKinds>
constexpr auto entries() {
  using Plain = FloatAtom<WeightKind::float32>;
#if PLAIT_TARGET_IS_PORTABLE
  return std::array{direct_entry<Plain>(), direct_entry<FloatAtom<kKinds>>()...};
#else
  return std::array{direct_entry<Plain>(), direct_entry<FloatAtom<kKinds>>()...,
                    staged_entry<Plain>(), staged_entry<FloatAtom<kKinds>, Plain>()...};
#endif
}

std::span<const TileKernel> list_float_kernels() {
  using enum WeightKind;
  static constexpr auto kKernels = entries<bfloat16, float16, int8, int4, fp8>();
  return kKernels;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(list_float_kernels);

std::span<const TileKernel> float_kernels() { return HWY_DYNAMIC_DISPATCH(list_float_kernels)(); }

}  // namespace plait::kernels
#endif
