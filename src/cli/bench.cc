#include "cli/bench.h"

#include <memory>

#include "cli/command.h"
#include "core/fail.h"
#include "core/names.h"
#include "plait/operation.h"
#include "tools/launcher.h"
#include "tools/workload.h"

namespace plait::cli {
namespace {

// Returns whether the operation runs on a group. Throws for an option that it would ignore.
bool check_options(const BenchArguments& given) {
  const std::string& name = given.operation;
  std::vector<std::string_view> names(std::begin(kOneRankOperations), std::end(kOneRankOperations));
  names.push_back(kSendRecv);
  for (int i = 1; i < kOperationCount; ++i) names.push_back(name_of(static_cast<Operation>(i)));
  const bool is_on_group =
      index_of_name("operation", name, names) >= std::ssize(kOneRankOperations);
  const bool has_schedule = is_on_group && name != kSendRecv;
  const Operation operation = has_schedule ? parse_operation(name) : Operation::custom;
  const bool is_product = !is_on_group || is_fused(operation);
  const bool is_barrier = operation == Operation::barrier;

  const auto only_if = [&](bool applies, bool is_given, std::string_view options) {
    if (is_given && !applies) fail("bench: {} takes no {}", name, options);
  };
  only_if(is_on_group, given.ranks != 0, "--ranks");
  only_if(has_schedule && !is_barrier, !given.algorithm.empty(), "--algorithm");
  only_if(!is_product && is_reduction(operation), !given.op.empty(), "--op");
  only_if(!is_product && !is_barrier,
          given.in_place || given.shared || !given.min_bytes.empty() || !given.max_bytes.empty(),
          "--in-place, --shared, --min-bytes or --max-bytes");
  only_if(is_product, !given.m.empty() || !given.n.empty(), "-m or -n");
  only_if(is_product && name != "addr", !given.k.empty(), "-k");
  only_if(name.find("linear") != std::string::npos, !given.weights.empty(), "--weights");
  return is_on_group;
}

int bench(const BenchArguments& given) {
  if (!check_options(given)) return bench_on_one_rank(given);
  return given.ranks == 0 ? bench_on_group(given)
                          : launch(given.ranks, [&] { return bench_on_group(given); });
}

Command make_command() {
  const auto given = std::make_shared<BenchArguments>();
  return Command{
      "bench",
      "Check and time an operation over a range of sizes",
      {{"operation", "Such as linear, matmul, all_reduce, send_recv or linear_all_reduce",
        &given->operation, true},
       {"--dtype", "Of the input", &given->dtype},
       {"--threads", "Of each rank", &given->threads},
       {"--csv", "Print values with commas between", &given->csv},
       {"-m", "Rows, such as 1,16,512", &given->m},
       {"-n", "Columns of the result", &given->n},
       {"-k", "Columns of the input", &given->k},
       {"--weights", "Such as bf16, fp32-plain, int8, fp8-g128 or int4-g32-a8", &given->weights},
       {"--ranks", "Start this many. Without it, join the ranks that mpirun or `plait run` started",
        &given->ranks},
       {"-b,--min-bytes", "A collective's first size; each next is four times as large",
        &given->min_bytes},
       {"-e,--max-bytes", "Its last, such as 64M", &given->max_bytes},
       {"--op", "A reduction's operator", &given->op},
       {"--algorithm", "In place of the planner's choice", &given->algorithm},
       {"--in-place", "Write the result over the input", &given->in_place},
       {"--shared", "Use arrays from group.empty", &given->shared}},
      [given] { return bench(*given); }};
}

const Registration kRegistration(make_command);

}  // namespace

std::vector<int64_t> given_or(const std::vector<int64_t>& given,
                              const std::vector<int64_t>& usual) {
  for (const int64_t size : given) check_size_option("bench", size);
  return given.empty() ? usual : given;
}

}  // namespace plait::cli
