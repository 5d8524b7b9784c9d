#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/addr.h"
#include "kernels/cuda/jobs.h"

// Loads, stores and conversions for job_code.h. nvcc compiles them for the GPU, and the tests'
// simulator for the host.

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#define PLAIT_FORMULA __device__ __forceinline__
#define PLAIT_UNROLL _Pragma("unroll")
#else
#define PLAIT_FORMULA inline
#define PLAIT_UNROLL
#endif

namespace plait::cuda {

template <typename To, typename From>
PLAIT_FORMULA To cast(From value) {
  return static_cast<To>(value);
}

#ifdef __CUDACC__
// All round to nearest even. Without saturation, the 8-bit ones overflow as plait/dtype.h says.
#define PLAIT_CONVERSIONS(Narrow, widened, narrowed)      \
  template <>                                             \
  PLAIT_FORMULA float cast<float, Narrow>(Narrow value) { \
    return widened;                                       \
  }                                                       \
  template <>                                             \
  PLAIT_FORMULA Narrow cast<Narrow, float>(float value) { \
    Narrow result;                                        \
    result.bits = narrowed;                               \
    return result;                                        \
  }
PLAIT_CONVERSIONS(BFloat16, __bfloat162float(__ushort_as_bfloat16(value.bits)),
                  __bfloat16_as_ushort(__float2bfloat16_rn(value)))
PLAIT_CONVERSIONS(Float16, __half2float(__ushort_as_half(value.bits)),
                  __half_as_ushort(__float2half_rn(value)))
PLAIT_CONVERSIONS(Float8E4M3, __half2float(__half(__nv_cvt_fp8_to_halfraw(value.bits, __NV_E4M3))),
                  __nv_cvt_float_to_fp8(value, __NV_NOSAT, __NV_E4M3))
PLAIT_CONVERSIONS(Float8E5M2, __half2float(__half(__nv_cvt_fp8_to_halfraw(value.bits, __NV_E5M2))),
                  __nv_cvt_float_to_fp8(value, __NV_NOSAT, __NV_E5M2))
#endif

using Floats = float;
using kernels::AddrForm;
PLAIT_FORMULA float splat(float value) { return value; }
PLAIT_FORMULA float magnitude_of(float x) { return fabsf(x); }
PLAIT_FORMULA float mul_add(float a, float b, float c) { return fmaf(a, b, c); }
PLAIT_FORMULA float if_negative(float x, float yes, float no) { return x < 0 ? yes : no; }
PLAIT_FORMULA float exponential(float x) { return expf(x); }

#include "kernels/formulas/activations-inl.h"
#include "kernels/formulas/addr-inl.h"
#include "kernels/formulas/combine-inl.h"

// What one thread holds. Every index is a constant once the loops are unrolled, which keeps it in
// registers.
template <typename T, int kCount = kRun>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Run {
  PLAIT_FORMULA T& operator[](int i) { return values[i]; }
  PLAIT_FORMULA const T& operator[](int i) const { return values[i]; }

  T values[kCount];
};

template <int kCount = kRun, typename Body>
PLAIT_FORMULA void for_each_lane(const Body& body) {
  PLAIT_UNROLL
  for (int i = 0; i < kCount; ++i) body(i);
}

template <typename Vector>
PLAIT_FORMULA bool is_aligned_for(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % alignof(Vector) == 0;
}

// The first `count` elements, and zeros after them.
template <int kCount = kRun, typename T>
PLAIT_FORMULA Run<T, kCount> load(const T* from, int64_t count, int64_t stride = 1) {
  using Vector = Run<T, kCount>;
  if (count >= kCount && stride == 1 && is_aligned_for<Vector>(from)) {
    return *reinterpret_cast<const Vector*>(from);
  }
  Vector run;
  for_each_lane<kCount>([&](int i) { run[i] = i < count ? from[i * stride] : T{}; });
  return run;
}

template <typename T, int kCount>
PLAIT_FORMULA void store(const Run<T, kCount>& run, T* to, int64_t count) {
  if (count >= kCount && is_aligned_for<Run<T, kCount>>(to)) {
    *reinterpret_cast<Run<T, kCount>*>(to) = run;
    return;
  }
  for_each_lane<kCount>([&](int i) {
    if (i < count) to[i] = run[i];
  });
}

template <typename T>
PLAIT_FORMULA T* row_of(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<T*>(matrix.data + row * matrix.stride);
}

// Calls body(T{}) for the one of these types that has the dtype.
template <typename... Types, typename Body>
PLAIT_FORMULA void with_type(DType dtype, const Body& body) {
  static_cast<void>(((dtype == dtype_of(Types{}) && (body(Types{}), true)) || ...));
}

// `More` are the types that it takes beside the three of the kernels. The stride is in elements.
template <typename... More>
PLAIT_FORMULA Run<float> load_floats(const Matrix& matrix, int64_t row, int64_t column,
                                     int64_t count, int64_t stride = 1) {
  Run<float> floats{};
  with_type<float, BFloat16, Float16, More...>(matrix.dtype, [&]<typename T>(T) {
    const Run<T> run = load(row_of<const T>(matrix, row) + column * stride, count, stride);
    for_each_lane([&](int i) { floats[i] = cast<float>(run[i]); });
  });
  return floats;
}

template <typename... More>
PLAIT_FORMULA void store_floats(const Run<float>& floats, const Matrix& matrix, int64_t row,
                                int64_t column, int64_t count) {
  with_type<float, BFloat16, Float16, More...>(matrix.dtype, [&]<typename T>(T) {
    Run<T> run;
    for_each_lane([&](int i) { run[i] = cast<T>(floats[i]); });
    store(run, row_of<T>(matrix, row) + column, count);
  });
}

}  // namespace plait::cuda
