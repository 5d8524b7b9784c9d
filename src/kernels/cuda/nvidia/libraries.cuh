#pragma once

#include "kernels/cuda/launcher.h"

// As the functions of Launcher. The stream's GPU is the current one.

namespace plait::cuda {

void cublaslt_dense(const Gemm& gemm, Stream stream);
void cutlass_scaled(const Gemm& gemm, Stream stream);
void cutlass_grouped(const GroupTable& table, int groups, DType dtype, DType out_dtype,
                     Stream stream);

}  // namespace plait::cuda
