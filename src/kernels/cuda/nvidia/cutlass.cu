// The four CUTLASS kernels. They share one file because reading the headers takes as long as
// compiling a kernel does.

// These come first, or CUTLASS would include cudaTypedefs.h inside its own namespace.
#include "kernels/cuda/nvidia/libraries.cuh"
#include "kernels/cuda/nvidia/status.cuh"

#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// This one needs the others before it.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

// Not in an unnamed namespace: nvcc's stubs for the kernels have to name these types.
namespace plait::cuda::hopper {

namespace fusion = cutlass::epilogue::fusion;
using cute::_0;
using cute::_1;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// A step along K is one swizzled row of 128 bytes. Two blocks side by side share their rows of x.
template <typename Operand>
using Tile =
    cute::Shape<cute::Int<kTileRows>, cute::Int<kTileColumns>, cute::Int<128 / sizeof(Operand)>>;
using Cluster = cute::Shape<_1, cute::_2, _1>;

template <typename T>
constexpr int kAlignedElements = kAlignment / sizeof(T);

// x and out are row-major. w is [N, K] by rows, which CUTLASS calls a column-major B. A layout is a
// pointer for groups, and a C of void means that nothing is added to the product.
template <typename Problem, typename Operand, typename Sum, typename Out, typename Rows,
          typename Columns, typename MainloopSchedule, typename EpilogueSchedule, typename Fusion>
struct Builder {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile<Operand>, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, Sum, float, void, Rows,
      kAlignedElements<Out>, Out, Rows, kAlignedElements<Out>, EpilogueSchedule,
      Fusion>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Operand, Rows, kAlignedElements<Operand>,
      Operand, Columns, kAlignedElements<Operand>, Sum, Tile<Operand>, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      MainloopSchedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<Problem, Mainloop, Epilogue>;
};

template <typename Operand, typename Out>
using Grouped = typename Builder<cutlass::gemm::GroupProblemShape<cute::Shape<int, int, int>>,
                                 Operand, float, Out, RowMajor*, ColumnMajor*,
                                 cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative,
                                 cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative,
                                 fusion::LinearCombination<Out, float, void, float>>::Kernel;

// row_scale * (column_scale * sum) + bias. With an alignment of 1, any M and N will do.
template <template <typename> typename Function, typename Out>
using Compute =
    fusion::Sm90Compute<Function, Out, float, cutlass::FloatRoundStyle::round_to_nearest>;
using PerRow = fusion::Sm90ColBroadcast<0, Tile<int8_t>, float, float, cute::Stride<_1, _0, _0>, 1>;
using PerColumn =
    fusion::Sm90RowBroadcast<0, Tile<int8_t>, float, float, cute::Stride<_0, _1, _0>, 1>;
using Scaling = fusion::Sm90EVT<
    Compute<cutlass::homogeneous_multiply_add, cutlass::bfloat16_t>, PerRow,
    fusion::Sm90EVT<Compute<cutlass::multiplies, float>, PerColumn, fusion::Sm90AccFetch>,
    PerColumn>;
using Scaled = Builder<cute::Shape<int, int, int, int>, int8_t, int32_t, cutlass::bfloat16_t,
                       RowMajor, ColumnMajor, cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                       cutlass::epilogue::TmaWarpSpecializedCooperative, Scaling>::Kernel;

void check(cutlass::Status status, const char* call) {
  if (status == cutlass::Status::kSuccess) return;
  throw Error(std::string(call) + " of a CUTLASS kernel failed: " + cutlassGetStatusString(status));
}

template <typename Kernel>
void run(typename Kernel::Arguments arguments, Stream stream) {
  using cuda::check;
  using hopper::check;
  using Adapter = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
  arguments.hw_info.device_id = stream.device;
  PLAIT_CHECKED(cudaDeviceGetAttribute, &arguments.hw_info.sm_count, cudaDevAttrMultiProcessorCount,
                stream.device);
  PLAIT_CHECKED(Adapter::can_implement, arguments);
  const Handle workspace = workspace_of(Adapter::get_workspace_size(arguments), stream);
  Adapter adapter;
  PLAIT_CHECKED(adapter.initialize, arguments, workspace.get(), native(stream));
  PLAIT_CHECKED(adapter.run, native(stream));
}

template <typename Operand, typename Out>
void run_grouped(const GroupTable& table, int groups, Stream stream) {
  using Kernel = Grouped<Operand, Out>;
  using Shape = typename Kernel::ProblemShape::UnderlyingProblemShape;
  // The table holds a shape as three numbers, and of a stride only the part that is not static.
  using Stride = cute::Stride<int64_t, _1, _0>;
  static_assert(sizeof(Shape) == 3 * sizeof(int32_t) && sizeof(Stride) == sizeof(int64_t));
  const auto strides = [&](int operand) {
    return reinterpret_cast<Stride*>(table.strides[operand]);
  };
  typename Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGrouped,
                                       {groups, reinterpret_cast<Shape*>(table.shapes), nullptr},
                                       {reinterpret_cast<const Operand**>(table.x), strides(0),
                                        reinterpret_cast<const Operand**>(table.w), strides(1)}};
  // By default alpha is 1 and beta is 0.
  arguments.epilogue.dC = arguments.epilogue.dD = strides(2);
  arguments.epilogue.ptr_D = reinterpret_cast<Out**>(table.out);
  run<Kernel>(arguments, stream);
}

}  // namespace plait::cuda::hopper

namespace plait::cuda {

void cutlass_scaled(const Gemm& gemm, Stream stream) {
  using hopper::Scaled;
  const auto stride = [](int64_t elements) { return Scaled::StrideA{elements, {}, 0}; };
  Scaled::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                              {static_cast<int>(gemm.rows), static_cast<int>(gemm.columns),
                               static_cast<int>(gemm.depth), 1},
                              {static_cast<const int8_t*>(gemm.x), stride(gemm.x_stride),
                               static_cast<const int8_t*>(gemm.w), stride(gemm.w_stride)}};
  // A node's children come before its own arguments. A null bias counts as 0.
  arguments.epilogue.thread = {{gemm.row_scales},
                               {{gemm.column_scales}, {}, {}},
                               {static_cast<const float*>(gemm.bias)},
                               {}};
  arguments.epilogue.dC = arguments.epilogue.dD = stride(gemm.out_stride);
  arguments.epilogue.ptr_D = static_cast<cutlass::bfloat16_t*>(gemm.out);
  hopper::run<Scaled>(arguments, stream);
}

void cutlass_grouped(const GroupTable& table, int groups, DType dtype, DType out_dtype,
                     Stream stream) {
  using cutlass::bfloat16_t;
  const auto run = dtype == DType::float16       ? hopper::run_grouped<cutlass::half_t, float>
                   : out_dtype == DType::float32 ? hopper::run_grouped<bfloat16_t, float>
                                                 : hopper::run_grouped<bfloat16_t, bfloat16_t>;
  run(table, groups, stream);
}

}  // namespace plait::cuda
