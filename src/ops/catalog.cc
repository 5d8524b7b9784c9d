#include <array>

#include "core/device.h"
#include "core/fail.h"
#include "core/names.h"
#include "kernels/instruction_sets.h"
#include "kernels/slab.h"
#include "ops/addr.h"
#include "ops/gpu_catalog.h"
#include "ops/linear_arguments.h"
#include "plait/kernels.h"
#include "plait/threads.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, 3> kKinds{"linear", "addr", "reduce"};
constexpr std::array<std::string_view, 2> kDevices{"cpu", "cuda"};
constexpr std::array<std::string_view, 4> kLayouts{"packed", "row_major", "column_major",
                                                   "strided"};

template <typename Call>
const Call& call_of_kind(const KernelCall& call, const std::string& name) {
  if (!std::holds_alternative<Call>(call)) {
    fail("{} cannot run a call of {}", name, kKinds[call.index()]);
  }
  check_on_cpu(name, "x", std::get<Call>(call).x);
  return std::get<Call>(call);
}

PreparedKernel prepare_linear(const kernels::TileKernel& kernel, const LinearCall& call) {
  LinearArguments arguments("linear", call.x, call.w, call.options);
  arguments.prepare_output(arguments.shape_like_x());
  const kernels::Weights& weights = arguments.weights();
  const kernels::Problem problem{&weights, call.x.dtype,
                                 std::max<int64_t>(arguments.input().rows, 1),
                                 weights.product_columns()};
  if (!kernels::can_run(kernel, problem)) {
    fail("{} cannot multiply {} x of shape {} by {} {} weights", kernels::name_of(kernel),
         name_of(call.x.dtype), to_string(call.x.shape), weights.packed ? "packed" : "plain",
         name_of(weights.format.kind));
  }
  const kernels::Tiling tiling =
      kernels::choose_tiling(problem, kernels::host_platform(num_threads()), kernel);
  return {kernels::workspace_size(problem, tiling),
          [call, tiling] { return linear_with_tiling(call.x, call.w, call.options, &tiling); }};
}

Kernel entry_for(const kernels::TileKernel& kernel) {
  KernelDescription description{.name = kernels::name_of(kernel),
                                .kind = "linear",
                                .device = "cpu",
                                .instruction_set = std::string(instruction_set()),
                                .dtypes = {"float32", "bfloat16", "float16"},
                                .weights = std::string(name_of(kernel.kind)),
                                .layouts = {"packed"}};
  const bool is_integer = kernels::is_integer(kernel.row_form);
  if (is_integer) description.dtypes.emplace_back("int8");
  if (kernel.method == kernels::Method::dots) {
    description.layouts = {"row_major"};
  } else if (kernel.method == kernels::Method::sweeps) {
    description.layouts = {"column_major"};
  } else if (!kernels::is_quantised(kernel.kind) ||
             (is_integer && kernel.kind == WeightKind::int8)) {
    description.layouts = {kLayouts.begin(), kLayouts.end()};
  }
  for (int rows = 1; rows <= kernel.tiles.max_rows; ++rows) {
    description.tiles.emplace_back(rows, kernel.tiles.panels[rows] * kernels::kPanelColumns);
  }
  return {description, [&kernel, name = description.name](const KernelCall& call) {
            return prepare_linear(kernel, call_of_kind<LinearCall>(call, name));
          }};
}

std::string name_of(const kernels::AddrKernel& kernel) {
  constexpr std::string_view kForms[] = {"beta0", "beta1", "scaled", "broadcast"};
  return fmt::format("addr.{}.{}", name_of(kernel.dtype), kForms[static_cast<int>(kernel.form)]);
}

Kernel entry_for(const kernels::AddrKernel& kernel) {
  return {{.name = name_of(kernel),
           .kind = "addr",
           .device = "cpu",
           .instruction_set = std::string(instruction_set()),
           .dtypes = {std::string(name_of(kernel.dtype))},
           .layouts = {kLayouts.begin() + 1, kLayouts.end()}},
          [&kernel](const KernelCall& any) -> PreparedKernel {
            const auto& call = call_of_kind<AddrCall>(any, name_of(kernel));
            const kernels::AddrKernel& needed =
                addr_kernel_for(call.x, call.u, call.v, call.options);
            if (&needed != &kernel) {
              fail("{} cannot run a call that needs {}", name_of(kernel), name_of(needed));
            }
            return {addr_workspace_size(call.u, call.v),
                    [call] { return addr(call.x, call.u, call.v, call.options); }};
          }};
}

bool has(const std::vector<std::string>& values, std::string_view value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

bool has_dtype(const KernelDescription& description, const std::string& name) {
  if (name == "int4") return description.weights == name;
  const DType dtype = parse_dtype(name);
  return has(description.dtypes, name_of(dtype)) ||
         description.weights == (dtype == DType::float8_e4m3 ? "fp8" : name_of(dtype));
}

}  // namespace

bool Kernel::can_run(const KernelCall& call) const {
  try {
    prepare(call);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Kernel> list_kernels(const KernelFilters& filters) {
  // These operations run on linear's kernels.
  const bool is_linear = filters.kind == "matmul" || filters.kind.starts_with("grouped_");
  const std::string kind = is_linear ? "linear" : filters.kind;
  if (!kind.empty()) index_of_name("kind of kernel", kind, kKinds);
  if (!filters.layout.empty()) index_of_name("layout", filters.layout, kLayouts);
  if (!filters.device.empty()) index_of_name("device", filters.device, kDevices);

  std::vector<Kernel> all = filters.device == "cuda" ? gpu_kernels() : std::vector<Kernel>();
  for (const kernels::TileKernel* kernel : kernels::tile_kernels()) {
    all.push_back(entry_for(*kernel));
  }
  for (const kernels::AddrKernel& kernel : kernels::addr_kernels()) {
    all.push_back(entry_for(kernel));
  }
  std::erase_if(all, [&](const Kernel& kernel) {
    const KernelDescription& description = kernel.description();
    return (!filters.dtype.empty() && !has_dtype(description, filters.dtype)) ||
           (!kind.empty() && description.kind != kind) ||
           (!filters.layout.empty() && !has(description.layouts, filters.layout)) ||
           (!filters.device.empty() && description.device != filters.device);
  });
  return all;
}

std::string_view instruction_set() { return kernels::instruction_set_in_use(); }

}  // namespace plait
