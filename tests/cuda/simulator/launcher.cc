#include "kernels/cuda/launcher.h"

#include <vector>

#include "cuda/simulator/streams.h"
#include "kernels/cuda/grid.h"

namespace plait::cuda::simulator {
namespace {

template <typename Job>
void run_grid(const Job& job) {
  const Grid grid = grid_of(job);
  require(grid.threads_x * grid.threads_y == kBlockThreads && grid.blocks_x > 0 &&
              grid.blocks_x <= INT32_MAX && grid.blocks_y > 0 && grid.blocks_y <= 65535,
          "a grid is within CUDA's limits");
  if constexpr (Fold<Job>) {
    for (int64_t segment = 0; segment < grid.blocks_x * grid.threads_y; ++segment) {
      float total = 0;
      for (int lane = 0; lane < grid.threads_x; ++lane) {
        total = merge(job, total, measure_lane(job, segment, lane, grid.threads_x));
      }
      for (int lane = 0; lane < grid.threads_x; ++lane) {
        finish_lane(job, segment, lane, grid.threads_x, total);
      }
    }
  } else {
    // Backwards, which no job may notice.
    const int64_t height = grid.blocks_y * grid.threads_y;
    for (int64_t y = height; y-- > 0;) {
      for (int64_t x = grid.blocks_x * grid.threads_x; x-- > 0;) run_thread(job, x, y, height);
    }
  }
}

// The rows as floats, after the checks that the libraries' documentation asks for.
std::vector<float> read_matrix(const void* data, int64_t rows, int64_t columns, int64_t stride,
                               DType dtype) {
  const int64_t size = size_of(dtype);
  require(reinterpret_cast<uintptr_t>(data) % kAlignment == 0 && stride * size % kAlignment == 0 &&
              columns * size % kAlignment == 0 && stride >= columns,
          "a matrix's rows are aligned, and apart");
  Streams::instance().check_allocated(data, ((rows - 1) * stride + columns) * size);
  std::vector<float> values(rows * columns);
  with_type<float, BFloat16, Float16, Float8E4M3, int8_t>(dtype, [&]<typename T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = static_cast<const T*>(data) + row * stride;
      std::transform(from, from + columns, &values[row * columns], cast<float, T>);
    }
  });
  return values;
}

// In double, which holds every int32 sum.
void multiply(const Gemm& gemm, DType bias_dtype) {
  const int64_t m = gemm.rows;
  const int64_t n = gemm.columns;
  const int64_t k = gemm.depth;
  require(m > 0 && n > 0 && k > 0, "no size is 0");
  require(size_of(gemm.dtype) > 1 || (n % 16 == 0 && !gemm.w_is_transposed),
          "8-bit operands have the form TN, with N a multiple of 16");
  const auto x = read_matrix(gemm.x, m, k, gemm.x_stride, gemm.dtype);
  const auto w = gemm.w_is_transposed ? read_matrix(gemm.w, k, n, gemm.w_stride, gemm.dtype)
                                      : read_matrix(gemm.w, n, k, gemm.w_stride, gemm.dtype);
  const auto added = read_matrix(gemm.residual != nullptr ? gemm.residual : gemm.out, m, n,
                                 gemm.out_stride, gemm.out_dtype);
  const auto bias =
      gemm.bias != nullptr ? read_matrix(gemm.bias, 1, n, n, bias_dtype) : std::vector<float>(n);
  const int64_t w_row = gemm.w_is_transposed ? 1 : k;
  const int64_t w_step = gemm.w_is_transposed ? n : 1;
  with_type<float, BFloat16, Float16, int32_t>(gemm.out_dtype, [&]<typename T>(T) {
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        double sum = 0;
        for (int64_t d = 0; d < k; ++d) sum += double{x[i * k + d]} * w[j * w_row + d * w_step];
        if (gemm.row_scales != nullptr) sum *= double{gemm.row_scales[i]} * gemm.column_scales[j];
        sum += bias[j] + (gemm.residual != nullptr ? double{added[i * n + j]} : 0);
        using Rounded = std::conditional_t<std::is_same_v<T, int32_t>, int32_t, float>;
        static_cast<T*>(gemm.out)[i * gemm.out_stride + j] = T(static_cast<Rounded>(sum));
      }
    }
  });
}

class SimulatedLauncher final : public Launcher {
  void launch(const Job& job, Stream stream) override {
    std::visit([&](const auto& each) { enqueue(stream, [each] { run_grid(each); }); }, job);
  }

  void dense(const Gemm& gemm, Stream stream) override {
    const bool is_float = size_of(gemm.dtype) > 1;
    const bool is_plain = gemm.bias == nullptr && gemm.residual == nullptr;
    const DType sums = gemm.dtype == DType::int8 ? DType::int32 : DType::float32;
    require(gemm.row_scales == nullptr && ((is_float && gemm.out_dtype == gemm.dtype) ||
                                           (is_plain && gemm.out_dtype == sums)),
            "cuBLASLt has a kernel for these types");
    enqueue(stream, [gemm] { multiply(gemm, gemm.out_dtype); });
  }

  void scaled(const Gemm& gemm, Stream stream) override {
    require(gemm.dtype == DType::int8 && gemm.out_dtype == DType::bfloat16 &&
                gemm.row_scales != nullptr && gemm.column_scales != nullptr &&
                gemm.residual == nullptr,
            "the scaled kernel gets int8, and both scales");
    enqueue(stream, [gemm] { multiply(gemm, DType::float32); });
  }

  void grouped(const GroupTable& table, int groups, DType dtype, DType out_dtype,
               Stream stream) override {
    require(groups > 0 && size_of(dtype) == 2 &&
                (out_dtype == DType::float32 || (out_dtype == dtype && dtype == DType::bfloat16)),
            "there is a grouped kernel for these types");
    enqueue(stream, [=] {
      for (int i = 0; i < groups; ++i) {
        const int32_t* shape = table.shapes + 3 * i;
        if (shape[0] == 0) continue;
        multiply({shape[0], shape[1], shape[2], dtype, out_dtype, table.x[i], table.strides[0][i],
                  table.w[i], table.strides[1][i], false, table.out[i], table.strides[2][i]},
                 out_dtype);
      }
    });
  }
};

}  // namespace
}  // namespace plait::cuda::simulator

plait::cuda::Launcher* plait_cuda_launcher() {
  static plait::cuda::simulator::SimulatedLauncher launcher;
  return &launcher;
}
