#include "kernels/tile_kernel.h"

#include <fmt/core.h>

namespace plait::kernels {

std::vector<const TileKernel*> tile_kernels() {
  std::vector<const TileKernel*> all;
  for (const std::span<const TileKernel> some :
       {float_kernels(), integer_kernels(), plain_kernels()}) {
    for (const TileKernel& kernel : some) all.push_back(&kernel);
  }
  return all;
}

std::string name_of(const TileKernel& kernel) {
  constexpr std::string_view kMethods[] = {"direct", "staged", "dots", "sweeps"};
  return fmt::format("linear.{}.{}.{}", name_of(kernel.kind), kernel.atom,
                     kMethods[static_cast<int>(kernel.method)]);
}

}  // namespace plait::kernels
