#include "kernels/reduce.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/reduce_exact-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

// Enough vectors to pay for choosing each operand's type at run time, which keeps this to one loop
// for any mix of types.
constexpr int kVectors = 8;

HWY_INLINE void store_floats(Floats values, Float8E5M2* to, int64_t count = kLanes) {
  float lanes[kLanes];
  store_floats(values, lanes);
  for (int lane = 0; lane < count; ++lane) to[lane] = Float8E5M2(lanes[lane]);
}

template <ReduceOp kOp>
HWY_INLINE Floats combine(Floats a, Floats b) {
  if constexpr (kOp == ReduceOp::sum) return a + b;
  if constexpr (kOp == ReduceOp::prod) return a * b;
  return hn::IfThenElse(hn::Or(kOp == ReduceOp::min ? b < a : b > a, hn::IsNaN(b)), b, a);
}

// Calls body(pointer to element `first`), with the commonest types tested for first.
template <bool kIsSource, typename Body>
HWY_INLINE void with_elements(const Values& values, int64_t first, const Body& body) {
  const auto as = [&]<typename T>(T) HWY_ATTR { return reinterpret_cast<T*>(values.data) + first; };
  if (HWY_LIKELY(values.dtype == DType::float32)) return body(as(float{}));
  if (values.dtype == DType::bfloat16) return body(as(BFloat16{}));
  if (values.dtype == DType::float16) return body(as(Float16{}));
  if constexpr (kIsSource) {
    if (values.dtype == DType::int8) return body(as(int8_t{}));
  }
  if (values.dtype == DType::float8_e4m3) return body(as(Float8E4M3{}));
  body(as(Float8E5M2{}));
}

// kCount vectors from `first` on, or the `rest` of one.
template <ReduceOp kOp, int kCount>
HWY_INLINE void reduce_block(const Reduction& reduction, std::span<const Values> sources,
                             std::span<const Values> destinations, int64_t first, int64_t ahead,
                             auto... rest) {
  Floats sums[kCount];
  const auto load = [&](const Values& source, Floats* values) HWY_ATTR {
    with_elements<true>(source, first, [&](const auto* from) HWY_ATTR {
      constexpr int64_t kPerLine = kCacheLine / sizeof(*from);
      PLAIT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (kCount > 1 && i * kLanes % kPerLine == 0) hwy::Prefetch(from + i * kLanes + ahead);
        values[i] = load_floats(from + i * kLanes, rest...);
      }
    });
  };
  load(sources.front(), sums);
  for (const Values& source : sources.subspan(1)) {
    Floats values[kCount];
    load(source, values);
    PLAIT_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] = combine<kOp>(sums[i], values[i]);
  }
  if (kOp == ReduceOp::sum && reduction.divisor != 1) {
    const Floats divisor = hn::Set(kFloats, static_cast<float>(reduction.divisor));
    PLAIT_UNROLL
    for (int i = 0; i < kCount; ++i) sums[i] = sums[i] / divisor;
  }
  for (const Values& destination : destinations) {
    with_elements<false>(destination, first, [&](auto* to) HWY_ATTR {
      PLAIT_UNROLL
      for (int i = 0; i < kCount; ++i) store_floats(sums[i], to + i * kLanes, rest...);
    });
  }
}

template <ReduceOp kOp>
HWY_FLATTEN void reduce_floats(const Reduction& reduction, std::span<const Values> sources,
                               std::span<const Values> destinations, int64_t count) {
  // The hardware's prefetcher stops at each page, and a line from another core is long in coming.
  // Past the end lie lines that a peer may be writing.
  constexpr int64_t kAhead = 256;
  constexpr int kCount = PLAIT_TARGET_IS_PORTABLE ? 1 : kVectors;
  constexpr int64_t kBlock = kCount * kLanes;
  int64_t first = 0;
  for (; first + kBlock <= count; first += kBlock) {
    const int64_t ahead = first + kAhead + kBlock <= count ? kAhead : 0;
    reduce_block<kOp, kCount>(reduction, sources, destinations, first, ahead);
  }
  if constexpr (kBlock > 1) {
    for (; first + kLanes <= count; first += kLanes) {
      reduce_block<kOp, 1>(reduction, sources, destinations, first, 0);
    }
    if (first < count) {
      reduce_block<kOp, 1>(reduction, sources, destinations, first, 0, count - first);
    }
  }
}

void reduce_values(const Reduction& reduction, std::span<const Values> sources,
                   std::span<const Values> destinations, int64_t count) {
  if (accumulator_of(destinations.front().dtype) != DType::float32) {
    return reduce_exact(reduction, sources, destinations, count);
  }
  switch (reduction.op) {
    case ReduceOp::prod:
      return reduce_floats<ReduceOp::prod>(reduction, sources, destinations, count);
    case ReduceOp::min:
      return reduce_floats<ReduceOp::min>(reduction, sources, destinations, count);
    case ReduceOp::max:
      return reduce_floats<ReduceOp::max>(reduction, sources, destinations, count);
    default:
      return reduce_floats<ReduceOp::sum>(reduction, sources, destinations, count);
  }
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(reduce_values);

void reduce(const Reduction& reduction, std::span<const Values> sources,
            std::span<const Values> destinations, int64_t count) {
  HWY_DYNAMIC_DISPATCH(reduce_values)(reduction, sources, destinations, count);
}

}  // namespace plait::kernels
#endif
