#include <fmt/core.h>

#include <memory>

#include "cli/command.h"
#include "cli/output.h"
#include "core/fail.h"
#include "core/names.h"
#include "kernels/tuning.h"
#include "ops/array_forms.h"
#include "plait/threads.h"
#include "tools/tuner.h"

namespace plait::cli {
namespace {

constexpr size_t kShown = 10;

struct Flags {
  std::string operation = "linear";
  std::vector<int64_t> m{1, 16, 512};
  int64_t n = 4096;
  int64_t k = 4096;
  std::string weights;
  std::string dtype = "float32";
  int threads = 0;
  double seconds = 3;
  std::string csv;
  bool dry_run = false;
};

// The grouped operations take the choices of these two for each matrix, and addr has none to make.
constexpr std::array<std::string_view, 2> kOperations{"linear", "matmul"};

std::string name_weights(const Flags& flags, DType dtype) {
  if (index_of_name("operation to tune", flags.operation, kOperations) == 0) {
    return flags.weights.empty() ? "bf16" : flags.weights;
  }
  if (!flags.weights.empty()) fail("tune: matmul takes no --weights; both operands have --dtype");
  check_float("tune", "matmul's --dtype", dtype);
  return fmt::format("{}-plain", name_of(dtype));
}

int run(const Flags& flags) {
  for (const int64_t m : flags.m) check_size_option("tune", m);
  for (const int64_t size : {flags.n, flags.k}) check_size_option("tune", size);
  if (!(flags.seconds > 0 && flags.seconds <= 3600)) {
    fail("tune: --seconds must be above 0 and at most 3600, not {}", flags.seconds);
  }
  if (flags.threads != 0) set_num_threads(flags.threads);
  const DType dtype = parse_dtype(flags.dtype);
  const std::string kind = name_weights(flags, dtype);
  WeightChoice choice(kind);
  choice.is_transposed = flags.operation == "matmul";
  ColdWeights weights(choice, {flags.n, flags.k});
  std::string csv =
      "m,n,k,weights,dtype,threads,kernel,slab_rows,block_rows,block_columns,block_segments,"
      "microseconds,spread,model,chosen\n";
  for (const int64_t m : flags.m) {
    const auto candidates = tune_linear(weights, {dtype, m, flags.seconds, !flags.dry_run});
    fmt::print("{}, M = {}, N = {}, K = {}, {} weights, {} x, {} thread(s): {} candidates\n",
               flags.operation, m, flags.n, flags.k, kind, name_of(dtype), num_threads(),
               candidates.size());
    fmt::print("  {:<30}{:>6}{:>6}{:>9}{:>10}{:>12}{:>8}{:>8}\n", "kernel", "slab", "rows",
               "columns", "segments", "us", "spread", "GOP/s");
    for (size_t i = 0; i < candidates.size(); ++i) {
      const TunedCandidate& c = candidates[i];
      const double microseconds = c.timing.median * 1e6;
      csv += fmt::format("{},{},{},{},{},{},{},{},{},{},{},{:.3f},{:.3f},{:d},{:d}\n", m, flags.n,
                         flags.k, kind, name_of(dtype), num_threads(), c.kernel, c.slab_rows,
                         c.block_rows, c.block_columns, c.block_segments, microseconds,
                         c.timing.spread, c.is_models_choice, c.is_chosen);
      if (i >= kShown && !c.is_models_choice) continue;
      fmt::print("  {:<30}{:>6}{:>6}{:>9}{:>10}{:>12.2f}{:>7.0f}%{:>8.1f}{}{}\n", c.kernel,
                 c.slab_rows, c.block_rows, c.block_columns, c.block_segments, microseconds,
                 c.timing.spread * 100,
                 2e-3 * static_cast<double>(m * flags.n * flags.k) / microseconds,
                 c.is_models_choice ? "  model" : "", c.is_chosen ? "  chosen" : "");
    }
  }
  if (!flags.csv.empty()) write_text(flags.csv, csv);
  if (!flags.dry_run) fmt::print("saved in {}\n", kernels::tuning_path());
  return 0;
}

Command make_command() {
  const auto flags = std::make_shared<Flags>();
  return {"tune",
          "Time the tilings of a product, and save the best for this CPU",
          {{"operation", "linear, or matmul with a row-major b", &flags->operation},
           {"-m", "Rows of x, such as 1,16,512", &flags->m},
           {"-n", "Columns of the result", &flags->n},
           {"-k", "Columns of x", &flags->k},
           {"--weights", "bf16 by default, or such as fp32-plain, int8, fp8-g128 or int4-g32-a8",
            &flags->weights},
           {"--dtype", "Of x", &flags->dtype},
           {"--threads", "By default, all that the process may use", &flags->threads},
           {"--seconds", "Of timing, for each M", &flags->seconds},
           {"--csv", "A file for all the candidates", &flags->csv},
           {"--dry-run", "Save nothing", &flags->dry_run}},
          [flags] { return run(*flags); }};
}

const Registration kRegistration(make_command);

}  // namespace
}  // namespace plait::cli
