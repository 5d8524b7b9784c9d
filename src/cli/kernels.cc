#include "plait/kernels.h"

#include <fmt/format.h>

#include "cli/command.h"

namespace plait::cli {
namespace {

int run(const KernelFilters& filters) {
  const std::vector<Kernel> kernels = list_kernels(filters);
  constexpr auto kLine = "{:<31} {:<15} {:<30} {:<38} {}\n";
  fmt::print(kLine, "kernel", "runs on", "x", "layouts", "tiles");
  for (const Kernel& kernel : kernels) {
    const KernelDescription& description = kernel.description();
    std::vector<std::string> tiles;
    for (const auto& [rows, columns] : description.tiles) {
      tiles.push_back(fmt::format("{}x{}", rows, columns));
    }
    fmt::print(kLine, description.name, description.device + " " + description.instruction_set,
               fmt::to_string(fmt::join(description.dtypes, ",")),
               fmt::to_string(fmt::join(description.layouts, ",")),
               tiles.empty() ? "-" : fmt::to_string(fmt::join(tiles, " ")));
  }
  return 0;
}

Command make_command() {
  const auto filters = std::make_shared<KernelFilters>();
  return {"kernels",
          "List the kernels that this machine can run",
          {{"--kind", "linear, matmul, grouped_linear, grouped_matmul or addr", &filters->kind},
           {"--dtype", "Of x or of the weights, such as bf16 or int4", &filters->dtype},
           {"--layout", "packed, row_major, column_major or strided", &filters->layout},
           {"--device", "cpu or cuda", &filters->device}},
          [filters] { return run(*filters); }};
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
