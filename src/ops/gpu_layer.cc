#include "ops/gpu_layer.h"

#include <numeric>
#include <vector>

#include "kernels/cuda/product.h"
#include "kernels/cuda/small_kernels.h"
#include "runtime/cuda/stream_executor.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using cuda::Matrix;

Matrix bytes_of(const Operand& rows, int64_t offset = 0) {
  return {rows.data + offset, rows.stride, DType::uint8};
}

class GpuLayerWork final : public LayerWork {
 public:
  explicit GpuLayerWork(const LayerWork& work)
      : LayerWork(work), weights_(targets.front().arguments->weights()) {}

  void copy(const Operand& source, std::span<const Operand> destinations) override {
    for (const Operand& destination : destinations) {
      const bool is_own = source.buffer == Buffer::input;
      cuda::copy_rows(bytes_of(source), bytes_of(destination), source.count,
                      is_own ? x_bytes() : source.stride, weights_.device);
      if (!is_own || x_dtype != DType::int8) continue;
      const kernels::RowBlock own = read(source, 0, source.row_in_array);
      cuda::copy_rows({own.row_scales, own.row_scale_stride * 4, DType::uint8},
                      bytes_of(destination, round_up(x_bytes(), 4)), source.count, 4,
                      weights_.device);
    }
  }

  void reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool /*epilogue*/) override {
    std::vector<Matrix> terms;
    terms.reserve(sources.size());
    for (const Operand& source : sources) terms.emplace_back(source.data, source.stride, wire);
    const kernels::Epilogue epilogue = epilogue_of_sums();
    for (const Operand& destination : destinations) {
      cuda::Finish job{.rows = destination.count,
                       .columns = weights_.columns,
                       .out = {destination.data, destination.stride, wire}};
      if (destination.buffer == Buffer::output) {
        job = cuda::epilogue_job(
            epilogue,
            kernels::advanced(targets.front().result, destination.row_in_array, 0, epilogue),
            job.rows, job.columns);
      }
      cuda::finish(job, terms, weights_.device);
    }
  }

  void matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override {
    for (const Target& target : targets) {
      kernels::Product product = epilogue ? target.arguments->product({}) : partial_product();
      if (!epilogue) product.epilogue.out_dtype = wire;
      list_blocks(target, sources, destinations, blocks_);
      product.blocks = blocks_;
      cuda::multiply({&product, 1});
    }
    for (size_t i = 0; i < sources.size() && gathered.out != nullptr; ++i) {
      const auto* first =
          static_cast<std::byte*>(gathered.out) + destinations[i].row_in_array * x_bytes();
      cuda::copy_rows(bytes_of(sources[i]), {first, x_bytes(), DType::uint8}, sources[i].count,
                      x_bytes(), weights_.device);
    }
  }

  int device() const { return weights_.device; }

 private:
  const kernels::Weights& weights_;
  std::vector<kernels::RowBlock> blocks_;
};

// The cost model has a rank do one thing at a time, so it cannot see what overlap gains on a host.
Routine& choose(GroupState& group, const Need& need, std::string_view algorithm) {
  // Each of the eight tiles then has enough rows to fill the GPU.
  constexpr int64_t kLeastRows = 4096;
  static const std::string reason = "so many rows are worth moving beside the matmul";
  const std::vector<int64_t>& blocks = group.extents.block_rows;
  if (!algorithm.empty() || group.members.size() == 1 || !group.members.remote.empty() ||
      need.narrows || is_expert_layer(need.operation) ||
      std::reduce(blocks.begin(), blocks.end()) < kLeastRows) {
    return group.planner.choose(need, group.extents, algorithm);
  }
  return group.planner.choose_again(
      {&group.planner.choose(need, group.extents, "overlapped"), &reason});
}

}  // namespace

void run_layer_on_gpu(GroupState& group, const Need& need, std::string_view algorithm,
                      const Header& header, const Arrays& arrays, const LayerWork& work) {
  group.extents.round_bytes = cuda::kWindowBytes;
  GpuLayerWork on_gpu(work);
  cuda::run(group, choose(group, need, algorithm), header, group.extents, arrays, on_gpu,
            on_gpu.device());
}

void normalise_on_gpu(const kernels::Destination& result, int64_t rows, DType dtype,
                      const TensorView& weight, float eps, void* out) {
  const int64_t columns = weight.size();
  cuda::launch(cuda::Normalise{.segments = rows,
                               .length = columns,
                               .from = {result.out, result.out_stride * size_of(dtype), dtype},
                               .weight = {weight.data, 0, weight.dtype},
                               .to = {out, columns * size_of(dtype), dtype},
                               .eps = eps},
               weight.device);
}

}  // namespace plait
