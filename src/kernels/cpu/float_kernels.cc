#include "kernels/tile_kernel.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/float_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/float_atoms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

template <typename Atom>
void decode_lines(const std::byte* lines, int64_t count, std::byte* decoded) {
  auto* values = reinterpret_cast<float*>(decoded);
  for (; count > 0; --count, lines += kLineBytes, values += Atom::kParts * kPanelColumns) {
    for (int column = 0; column < kPanelColumns; column += kLanes) {
      Floats parts[Atom::kParts];
      PLAIT_UNROLL
      for (int part = 0; part < Atom::kParts; ++part)
        parts[part] = Atom::weights(lines, column, part);
      PLAIT_UNROLL
      for (int part = 0; part < Atom::kParts; ++part) {
        store_floats(parts[part], values + part * kPanelColumns + column);
      }
    }
  }
}

template <WeightKind kKind>
constexpr TileKernel direct() {
  return with_tiles<FloatAtom<kKind>>({.kind = kKind,
                                       .method = Method::direct,
                                       .atom = "fma",
                                       .x_factor = FloatAtom<kKind>::kXFactor});
}

template <WeightKind kKind>
constexpr TileKernel staged() {
  TileKernel kernel = with_tiles<FloatAtom<WeightKind::float32>>(direct<kKind>());
  kernel.method = Method::staged;
  kernel.decode = decode_lines<FloatAtom<kKind>>;
  return kernel;
}

}  // namespace

std::span<const TileKernel> list_float_kernels() {
  using enum WeightKind;
  static constexpr TileKernel kKernels[] = {
      direct<float32>(), direct<bfloat16>(), staged<bfloat16>(), direct<float16>(),
      staged<float16>(), direct<int8>(),     staged<int8>(),     direct<int4>(),
      staged<int4>(),    direct<fp8>(),      staged<fp8>()};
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
