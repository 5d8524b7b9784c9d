#include "kernels/cuda/grid.h"
#include "kernels/cuda/nvidia/libraries.cuh"
#include "kernels/cuda/nvidia/status.cuh"

namespace plait::cuda {
namespace {

// A grid constant is read where it lies, even with an index that is not known at compile time.
template <typename Job>
__global__ void __launch_bounds__(kBlockThreads) run_job(const __grid_constant__ Job job) {
  if constexpr (Fold<Job>) {
    const int64_t segment = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    float total = measure_lane(job, segment, threadIdx.x, blockDim.x);
    for (int distance = blockDim.x / 2; distance > 0; distance /= 2) {
      total = merge(job, total, __shfl_xor_sync(~0U, total, distance));
    }
    finish_lane(job, segment, threadIdx.x, blockDim.x, total);
  } else {
    run_thread(job, int64_t{blockIdx.x} * blockDim.x + threadIdx.x,
               int64_t{blockIdx.y} * blockDim.y + threadIdx.y, int64_t{gridDim.y} * blockDim.y);
  }
}

template <typename Job>
void launch_job(const Job& job, Stream stream) {
  static_assert(sizeof(Job) <= 4096);
  const Grid grid = grid_of(job);
  void* arguments[] = {const_cast<Job*>(&job)};
  PLAIT_CHECKED(cudaLaunchKernel, run_job<Job>, dim3(grid.blocks_x, grid.blocks_y),
                dim3(grid.threads_x, grid.threads_y), arguments, 0, native(stream));
}

class NvidiaLauncher final : public Launcher {
  void launch(const Job& job, Stream stream) override {
    const OnDevice scope(stream.device);
    std::visit([&](const auto& each) { launch_job(each, stream); }, job);
  }

  void dense(const Gemm& gemm, Stream stream) override {
    const OnDevice scope(stream.device);
    cublaslt_dense(gemm, stream);
  }

  void scaled(const Gemm& gemm, Stream stream) override {
    const OnDevice scope(stream.device);
    cutlass_scaled(gemm, stream);
  }

  void grouped(const GroupTable& table, int groups, DType dtype, DType out_dtype,
               Stream stream) override {
    const OnDevice scope(stream.device);
    cutlass_grouped(table, groups, dtype, out_dtype, stream);
  }
};

}  // namespace
}  // namespace plait::cuda

[[gnu::visibility("default")]] plait::cuda::Launcher* plait_cuda_launcher() {
  static plait::cuda::NvidiaLauncher launcher;
  return &launcher;
}
