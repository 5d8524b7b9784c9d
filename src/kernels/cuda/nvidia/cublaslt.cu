#include <cublasLt.h>

#include <map>
#include <mutex>

#include "kernels/cuda/nvidia/libraries.cuh"
#include "kernels/cuda/nvidia/status.cuh"

// cuBLASLt's matrices are column-major, so it computes out^T = w x^T. A row-major w is then its
// transposed A and x is its B as it lies: the "TN" form, which the 8-bit kernels require.

namespace plait::cuda {
namespace {

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(std::string(call) + " failed: " + cublasLtGetStatusString(status));
}

cudaDataType_t type_of(DType dtype) {
  return dtype == DType::bfloat16      ? CUDA_R_16BF
         : dtype == DType::float16     ? CUDA_R_16F
         : dtype == DType::float8_e4m3 ? CUDA_R_8F_E4M3
         : dtype == DType::int8        ? CUDA_R_8I
         : dtype == DType::int32       ? CUDA_R_32I
                                       : CUDA_R_32F;
}

// A handle belongs to the GPU that was current when it was made, and threads may share it.
cublasLtHandle_t handle_of(int device) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[device];
  if (handle == nullptr) PLAIT_CHECKED(cublasLtCreate, &handle);
  return handle;
}

// All that a launch needs but its addresses. These descriptors own nothing.
class Prepared {
 public:
  Prepared(const Gemm& gemm, cublasLtHandle_t handle) : handle_(handle) {
    const bool is_integer = gemm.dtype == DType::int8;
    // CUBLAS_COMPUTE_32F does not round float32 operands to TF32.
    PLAIT_CHECKED(cublasLtMatmulDescInit, &operation_,
                  is_integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                  is_integer ? CUDA_R_32I : CUDA_R_32F);
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{gemm.w_is_transposed ? CUBLAS_OP_N : CUBLAS_OP_T});
    if (gemm.bias != nullptr) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      // The heuristic takes the bias's alignment from its address, and later ones may have less.
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<const void*>(kAlignment));
    }
    const cudaDataType_t operands = type_of(gemm.dtype);
    PLAIT_CHECKED(cublasLtMatrixLayoutInit, &w_, operands,
                  gemm.w_is_transposed ? gemm.columns : gemm.depth,
                  gemm.w_is_transposed ? gemm.depth : gemm.columns, gemm.w_stride);
    PLAIT_CHECKED(cublasLtMatrixLayoutInit, &x_, operands, gemm.depth, gemm.rows, gemm.x_stride);
    PLAIT_CHECKED(cublasLtMatrixLayoutInit, &out_, type_of(gemm.out_dtype), gemm.columns, gemm.rows,
                  gemm.out_stride);
    choose_algorithm();
  }

  void run(const Gemm& gemm, Stream stream) {
    if (gemm.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    const float floats[] = {0, 1};
    const int32_t integers[] = {0, 1};
    const auto factor = [&](bool value) -> const void* {
      if (gemm.dtype == DType::int8) return &integers[value];
      return &floats[value];
    };
    const bool adds = gemm.residual != nullptr;
    const Handle workspace = workspace_of(choice_.workspaceSize, stream);
    PLAIT_CHECKED(cublasLtMatmul, handle_, &operation_, factor(true), gemm.w, &w_, gemm.x, &x_,
                  factor(adds), adds ? gemm.residual : gemm.out, &out_, gemm.out, &out_,
                  &choice_.algo, workspace.get(), choice_.workspaceSize, native(stream));
  }

 private:
  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    PLAIT_CHECKED(cublasLtMatmulDescSetAttribute, &operation_, attribute, &value, sizeof(value));
  }

  void choose_algorithm() {
    cublasLtMatmulPreferenceOpaque_t preference;
    PLAIT_CHECKED(cublasLtMatmulPreferenceInit, &preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      PLAIT_CHECKED(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value,
                    sizeof(value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{32} << 20);
    // The other ways to split K keep partial sums in the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(matrix, uint32_t{kAlignment});
    }
    int found = 0;
    PLAIT_CHECKED(cublasLtMatmulAlgoGetHeuristic, handle_, &operation_, &w_, &x_, &out_, &out_,
                  &preference, 1, &choice_, &found);
    check(found == 1 ? choice_.state : CUBLAS_STATUS_NOT_SUPPORTED, "finding a cuBLASLt algorithm");
  }

  cublasLtHandle_t handle_;
  cublasLtMatmulDescOpaque_t operation_;
  cublasLtMatrixLayoutOpaque_t w_, x_, out_;
  cublasLtMatmulHeuristicResult_t choice_;
};

}  // namespace

void cublaslt_dense(const Gemm& gemm, Stream stream) {
  constexpr size_t kMostKept = 4096;
  using Key = std::array<int64_t, 11>;
  thread_local std::map<Key, Prepared> kept;
  const Key key{stream.device,        gemm.rows,           gemm.columns,
                gemm.depth,           gemm.x_stride,       gemm.w_stride,
                gemm.out_stride,      type_of(gemm.dtype), type_of(gemm.out_dtype),
                gemm.w_is_transposed, gemm.bias != nullptr};
  auto found = kept.find(key);
  if (found == kept.end()) {
    if (kept.size() == kMostKept) kept.clear();
    found = kept.try_emplace(key, gemm, handle_of(stream.device)).first;
  }
  found->second.run(gemm, stream);
}

}  // namespace plait::cuda
