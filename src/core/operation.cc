#include "plait/operation.h"

#include <array>

#include "core/names.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, kOperationCount> kOperationNames{
    "custom",
    "barrier",
    "all_reduce",
    "reduce",
    "reduce_scatter",
    "all_gather",
    "broadcast",
    "scatter",
    "gather",
    "all_to_all",
    "linear_all_reduce",
    "linear_reduce_scatter",
    "all_gather_linear",
    "all_gather_linear_reduce_scatter",
    "dispatch_linear",
    "linear_combine"};

constexpr std::array<std::string_view, kReduceOpCount> kReduceOpNames{"sum", "prod", "min", "max",
                                                                      "avg", "and",  "or",  "xor"};

}  // namespace

std::string_view name_of(Operation operation) {
  return kOperationNames[static_cast<size_t>(operation)];
}

std::string_view name_of(ReduceOp op) { return kReduceOpNames[static_cast<size_t>(op)]; }

Operation parse_operation(std::string_view name) {
  return static_cast<Operation>(index_of_name("operation", name, kOperationNames));
}

ReduceOp parse_reduce_op(std::string_view name) {
  return static_cast<ReduceOp>(index_of_name("op", name, kReduceOpNames));
}

bool is_rooted(Operation operation) {
  using enum Operation;
  return operation == reduce || operation == broadcast || operation == scatter ||
         operation == gather;
}

bool is_reduction(Operation operation) {
  using enum Operation;
  return operation == all_reduce || operation == reduce || operation == reduce_scatter ||
         (is_fused(operation) && operation != all_gather_linear && operation != dispatch_linear);
}

bool is_fused(Operation operation) { return operation >= Operation::linear_all_reduce; }

}  // namespace plait
