#include <vector>

#include "kernels/tile_kernel.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/integer_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/entries-inl.h"
#include "kernels/cpu/integer_atoms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

template <typename Atom>
void add_if_supported(std::vector<TileKernel>& kernels) {
  if (!Atom::is_supported()) return;
  kernels.push_back(direct_entry<Atom>());
  // An atom of one part has nothing to decode.
  if constexpr (Atom::kParts > 1 && !PLAIT_TARGET_IS_PORTABLE) {
    kernels.push_back(staged_entry<Atom>());
  }
}

std::vector<TileKernel> supported_kernels() {
  std::vector<TileKernel> kernels;
#if !PLAIT_TARGET_IS_PORTABLE
  add_if_supported<DotAtom<WeightKind::int8>>(kernels);
  add_if_supported<DotAtom<WeightKind::int4>>(kernels);
#endif
  add_if_supported<Int8Atom>(kernels);
  add_if_supported<Int4Atom>(kernels);
  return kernels;
}

}  // namespace

std::span<const TileKernel> list_integer_kernels() {
  static const std::vector<TileKernel> kernels = supported_kernels();
  return kernels;
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(list_integer_kernels);

std::span<const TileKernel> integer_kernels() {
  return HWY_DYNAMIC_DISPATCH(list_integer_kernels)();
}

}  // namespace plait::kernels
#endif
