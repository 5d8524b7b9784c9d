// Reductions of the types that accumulate in themselves: integers, bool, float64 and complex.

#if defined(PLAIT_KERNELS_CPU_REDUCE_EXACT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_KERNELS_CPU_REDUCE_EXACT_INL_H_
#undef PLAIT_KERNELS_CPU_REDUCE_EXACT_INL_H_
#else
#define PLAIT_KERNELS_CPU_REDUCE_EXACT_INL_H_
#endif

#include "kernels/cpu/targets.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/reduce.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

#include "kernels/formulas/combine-inl.h"

// `out` may be `a` or `b`.
using PairLoop = void (*)(std::byte* out, const std::byte* a, const std::byte* b, int64_t bytes);

template <ReduceOp kOp, typename T>
void pair_loop(std::byte* out, const std::byte* a, const std::byte* b, int64_t bytes) {
  const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(out)[i] =
        combine_exact<kOp>(reinterpret_cast<const T*>(a)[i], reinterpret_cast<const T*>(b)[i]);
  }
}

// Sums and products wrap, so signed integers take the unsigned loops.
template <typename T, typename Wrapping>
PairLoop arithmetic_loop(ReduceOp op) {
  if (op == ReduceOp::min) return pair_loop<ReduceOp::min, T>;
  if (op == ReduceOp::max) return pair_loop<ReduceOp::max, T>;
  return op == ReduceOp::prod ? pair_loop<ReduceOp::prod, Wrapping>
                              : pair_loop<ReduceOp::sum, Wrapping>;
}

inline PairLoop pair_loop_for(ReduceOp op, DType dtype) {
  using enum ReduceOp;
  const bool is_bool = dtype == DType::boolean;
  if (op == bit_xor) return pair_loop<bit_xor, uint8_t>;
  if (op == bit_and || (is_bool && (op == prod || op == min))) return pair_loop<bit_and, uint8_t>;
  if (op == bit_or || is_bool) return pair_loop<bit_or, uint8_t>;
  switch (dtype) {
    case DType::int8:
      return arithmetic_loop<int8_t, uint8_t>(op);
    case DType::uint8:
      return arithmetic_loop<uint8_t, uint8_t>(op);
    case DType::int16:
      return arithmetic_loop<int16_t, uint16_t>(op);
    case DType::uint16:
      return arithmetic_loop<uint16_t, uint16_t>(op);
    case DType::int32:
      return arithmetic_loop<int32_t, uint32_t>(op);
    case DType::uint32:
      return arithmetic_loop<uint32_t, uint32_t>(op);
    case DType::int64:
      return arithmetic_loop<int64_t, uint64_t>(op);
    case DType::uint64:
      return arithmetic_loop<uint64_t, uint64_t>(op);
    case DType::complex64:
      return op == prod ? pair_loop<prod, Complex<float>> : pair_loop<sum, float>;
    case DType::complex128:
      return op == prod ? pair_loop<prod, Complex<double>> : pair_loop<sum, double>;
    default:
      return arithmetic_loop<double, double>(op);
  }
}

template <typename T>
void divide(std::byte* values, int64_t bytes, int divisor) {
  const int64_t count = bytes / static_cast<int64_t>(sizeof(T));
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(values)[i] /= static_cast<T>(divisor);
}

// A tile at a time, so that unfinished values stay in L1 and a destination may be any source.
inline void reduce_exact(const Reduction& reduction, std::span<const Values> sources,
                         std::span<const Values> destinations, int64_t count) {
  constexpr int64_t kTile = 4096;
  const DType dtype = destinations.front().dtype;
  const PairLoop loop = pair_loop_for(reduction.op, dtype);
  const int64_t total = count * size_of(dtype);
  alignas(64) std::byte tile[kTile];
  for (int64_t offset = 0; offset < total; offset += kTile) {
    const int64_t bytes = std::min(kTile, total - offset);
    std::byte* const result = destinations.front().data + offset;
    const std::byte* so_far = sources.front().data + offset;
    for (const Values& source : sources.subspan(1)) {
      std::byte* const next = &source == &sources.back() ? result : tile;
      loop(next, so_far, source.data + offset, bytes);
      so_far = next;
    }
    if (so_far != result) std::memcpy(result, so_far, bytes);
    if (reduction.divisor != 1) {
      (dtype == DType::complex64 ? divide<float> : divide<double>)(result, bytes,
                                                                   reduction.divisor);
    }
    for (const Values& other : destinations.subspan(1)) {
      std::memcpy(other.data + offset, result, bytes);
    }
  }
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
