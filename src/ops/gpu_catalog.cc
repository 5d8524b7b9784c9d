#include "ops/gpu_catalog.h"

#include "core/fail.h"
#include "kernels/cuda/product.h"
#include "kernels/cuda/route.h"
#include "kernels/cuda/small_kernels.h"
#include "ops/addr.h"
#include "ops/linear_arguments.h"
#include "platform/gpu.h"

namespace plait {
namespace {

using cuda::Library;
using cuda::Route;
using enum DType;
using Names = std::vector<std::string>;

// A kernel that has a part in linear. It can run the calls whose route goes through it.
struct LinearEntry {
  const char* name;
  const char* weights;
  Names dtypes;
  bool (*takes_part)(const Route&);
  bool is_cutlass = false;
  bool in_groups = false;
};

template <DType kOperands>
bool is_dense(const Route& route) {
  return route.library == Library::dense && route.operands == kOperands;
}

template <DType kOperands, DType kSums>
bool is_grouped(const Route& route) {
  return route.library == Library::grouped && route.operands == kOperands && route.sums == kSums;
}

Kernel entry_for(const LinearEntry& entry, KernelDescription description) {
  description.name = std::string("linear.") + entry.name;
  description.kind = "linear";
  description.weights = entry.weights;
  description.dtypes = entry.dtypes;
  if (entry.is_cutlass) description.tiles = {{cuda::kTileRows, cuda::kTileColumns}};
  return {description, [entry](const KernelCall& any) -> PreparedKernel {
            const auto* call = std::get_if<LinearCall>(&any);
            if (call == nullptr || !call->x.is_on_gpu()) {
              fail("linear.{} runs only a call of linear on a GPU", entry.name);
            }
            const auto with_product = [call = *call](const auto& body) {
              LinearArguments arguments("linear", call.x, call.w, call.options);
              kernels::RowBlock block = arguments.input();
              block.destination = arguments.prepare_output(arguments.shape_like_x());
              return body(arguments, arguments.product({&block, 1}));
            };
            const auto size = with_product([&](auto&, const kernels::Product& product) {
              const Route route = cuda::choose_route(product, entry.in_groups);
              if (!entry.takes_part(route)) {
                fail("linear.{} has no part in multiplying {} x by these {} weights", entry.name,
                     name_of(product.x_dtype), name_of(product.weights->format.kind));
              }
              return cuda::workspace_size(product, route);
            });
            return {size, [with_product, in_groups = entry.in_groups] {
                      return with_product([&](auto& arguments, const kernels::Product& product) {
                        cuda::multiply({&product, 1}, in_groups);
                        return arguments.finish();
                      });
                    }};
          }};
}

Kernel addr_entry_for(DType dtype, KernelDescription description) {
  description.name = fmt::format("addr.{}", name_of(dtype));
  description.kind = "addr";
  description.dtypes = {std::string(name_of(dtype))};
  return {description, [dtype](const KernelCall& any) -> PreparedKernel {
            const auto* call = std::get_if<AddrCall>(&any);
            if (call == nullptr || !call->x.is_on_gpu() || call->x.dtype != dtype) {
              fail("addr.{0} runs only a call of addr on {0} arrays on a GPU", name_of(dtype));
            }
            addr_kernel_for(call->x, call->u, call->v, call->options);
            return {0, [call = *call] { return addr(call.x, call.u, call.v, call.options); }};
          }};
}

}  // namespace

std::vector<Kernel> gpu_kernels() {
  if (!cuda::has_back_end()) return {};
  cuda::launcher();
  const Names floats{"float32", "bfloat16", "float16"};
  const Names most{"float32", "bfloat16", "float16", "int8"};
  const Names all{"float32", "bfloat16", "float16", "int8", "float8_e4m3fn"};
  const LinearEntry linear[] = {
      {"cublaslt.float32", "float32", floats, is_dense<float32>},
      {"cublaslt.bfloat16", "bfloat16", {"bfloat16"}, is_dense<bfloat16>},
      {"cublaslt.float16", "float16", {"float16"}, is_dense<float16>},
      {"cublaslt.int8", "int8", most, is_dense<int8>},
      {"cublaslt.fp8", "fp8", {"float8_e4m3fn"}, is_dense<float8_e4m3>},
      {"cutlass.int8_scaled", "int8", most,
       [](const Route& route) { return route.library == Library::scaled; }, true},
      {"grouped.bf16", "bfloat16", {"bfloat16"}, is_grouped<bfloat16, bfloat16>, true, true},
      {"grouped.bf16_to_fp32", "bfloat16", {"bfloat16"}, is_grouped<bfloat16, float32>, true, true},
      {"grouped.fp16_to_fp32", "float16", {"float16"}, is_grouped<float16, float32>, true, true},
      {"expand_weights", "int4", most, [](const Route& route) { return route.expands_weights; }},
      {"epilogue", "", all, [](const Route& route) { return !route.is_direct; }},
  };
  KernelDescription common{.device = "cuda",
                           .instruction_set = "sm_90a",
                           .layouts = {"packed", "row_major", "column_major", "strided"}};
  std::vector<Kernel> kernels;
  for (const LinearEntry& entry : linear) kernels.push_back(entry_for(entry, common));
  common.layouts.erase(common.layouts.begin());
  for (const DType dtype :
       {float64, float32, bfloat16, float16, int8, int16, int32, int64, uint8, boolean}) {
    kernels.push_back(addr_entry_for(dtype, common));
  }
  common.name = "reduce.ordered";
  common.kind = "reduce";
  common.layouts = {"row_major"};
  for (int i = 0; i < kDTypeCount; ++i) common.dtypes.emplace_back(name_of(static_cast<DType>(i)));
  kernels.emplace_back(common, [](const KernelCall&) -> PreparedKernel {
    fail("reduce.ordered runs only as a task of a collective");
  });
  return kernels;
}

}  // namespace plait
