// plait run -n 2 -- ./row_parallel

#include <plait/plait.h>

#include <cstdio>
#include <vector>

int main() try {
  const plait::Group group = plait::init();
  const std::vector<float> x(4 * 128, static_cast<float>(group.rank() + 1));
  const std::vector<float> weight(64 * 128, 0.5F);

  const plait::PackedWeight w = plait::pack({weight.data(), {64, 128}});
  const plait::Tensor y = group.linear_all_reduce({x.data(), {4, 128}}, w);
  std::printf("rank %d: %g\n", group.rank(), y.as<float>()[0]);
} catch (const plait::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
