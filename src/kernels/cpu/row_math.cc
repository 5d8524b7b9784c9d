#include "kernels/row_math.h"

#include <cmath>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_math.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

template <typename T>
float inverse_root_mean_square(const T* row, int64_t count, float eps) {
  Floats squares = hn::Zero(kFloats);
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    const Floats values = load_floats(row + i, rest...);
    squares = hn::MulAdd(values, values, squares);
  });
  return 1 /
         std::sqrt(hn::GetLane(hn::SumOfLanes(kFloats, squares)) / static_cast<float>(count) + eps);
}

void normalise(const void* row, void* out, DType dtype, const void* weight, DType weight_dtype,
               int64_t count, float eps) {
  with_float_type(dtype, [&]<typename T>(T) HWY_ATTR {
    const auto* from = static_cast<const T*>(row);
    const Floats factor = hn::Set(kFloats, inverse_root_mean_square(from, count, eps));
    with_float_type(weight_dtype, [&]<typename W>(W) HWY_ATTR {
      for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
        const Floats weights = load_floats(static_cast<const W*>(weight) + i, rest...);
        store_floats(load_floats(from + i, rest...) * factor * weights, static_cast<T*>(out) + i,
                     rest...);
      });
    });
  });
}

void mix(std::span<const WeightedRow> rows, void* out, DType dtype, int64_t count) {
  with_float_type(dtype, [&]<typename T>(T) HWY_ATTR {
    for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
      Floats sum = hn::Zero(kFloats);
      for (const auto [row, weight] : rows) {
        sum = hn::MulAdd(load_floats(static_cast<const T*>(row) + i, rest...),
                         hn::Set(kFloats, weight), sum);
      }
      store_floats(sum, static_cast<T*>(out) + i, rest...);
    });
  });
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(normalise);
HWY_EXPORT(mix);

void weighted_sum(std::span<const WeightedRow> rows, void* out, DType dtype, int64_t count) {
  HWY_DYNAMIC_DISPATCH(mix)(rows, out, dtype, count);
}

void rms_norm(const void* row, void* out, DType dtype, const void* weight, DType weight_dtype,
              int64_t count, float eps) {
  HWY_DYNAMIC_DISPATCH(normalise)(row, out, dtype, weight, weight_dtype, count, eps);
}

}  // namespace plait::kernels
#endif
