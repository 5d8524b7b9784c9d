#pragma once

#include "kernels/cuda/jobs.h"
#include "platform/gpu_driver.h"

// The plug-in's kernels. Each function enqueues one, and checks nothing but the library's status.

namespace plait::cuda {

// The copy engine of the tensor cores needs every matrix and every row to begin at a multiple of
// this. cuBLASLt's 8-bit kernels and CUTLASS also need N and K to fill whole such units.
inline constexpr int64_t kAlignment = 16;

// Of the result, in the CUTLASS kernels.
inline constexpr int kTileRows = 128;
inline constexpr int kTileColumns = 256;

// out = x w^T, summed in float32, or in int32 for int8. Strides count elements. No size is 0, and
// all is aligned.
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  DType dtype = DType::float32;
  DType out_dtype = DType::float32;
  const void* x = nullptr;
  int64_t x_stride = 0;
  const void* w = nullptr;
  int64_t w_stride = 0;
  bool w_is_transposed = false;  // it lies as [K, N]
  void* out = nullptr;
  int64_t out_stride = 0;

  const void* bias = nullptr;
  const void* residual = nullptr;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
};

class Launcher {
 public:
  // No size is 0.
  virtual void launch(const Job& job, Stream stream) = 0;

  // cuBLASLt: floats to their own type or float32, e4m3 to float32, and int8 to int32. Only floats
  // may have a transposed w, and with out in their own type, a bias and a residual in that type.
  // The residual has out's stride.
  virtual void dense(const Gemm& gemm, Stream stream) = 0;
  // CUTLASS: int8 to bfloat16, times both scales, plus any float32 bias.
  virtual void scaled(const Gemm& gemm, Stream stream) = 0;
  // CUTLASS: bfloat16 to itself or float32, and float16 to float32. A group may have no rows.
  virtual void grouped(const GroupTable& table, int groups, DType dtype, DType out_dtype,
                       Stream stream) = 0;

 protected:
  ~Launcher() = default;
};

}  // namespace plait::cuda

extern "C" plait::cuda::Launcher* plait_cuda_launcher();
