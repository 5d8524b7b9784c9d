#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

// What a group's ranks can do together. docs/collectives.md and docs/layers.md define each.
enum class Operation : uint8_t {
  custom,  // a schedule that states no result
  barrier,
  all_reduce,
  reduce,
  reduce_scatter,
  all_gather,
  broadcast,
  scatter,
  gather,
  all_to_all,
  linear_all_reduce,
  linear_reduce_scatter,
  all_gather_linear,
  all_gather_linear_reduce_scatter,
  dispatch_linear,
  linear_combine,
};
inline constexpr int kOperationCount = static_cast<int>(Operation::linear_combine) + 1;

// min and max propagate NaN. avg is the sum divided by the group's size.
enum class ReduceOp : uint8_t { sum, prod, min, max, avg, bit_and, bit_or, bit_xor };
inline constexpr int kReduceOpCount = static_cast<int>(ReduceOp::bit_xor) + 1;

// The enumerator's name; the bitwise operators are "and", "or" and "xor".
std::string_view name_of(Operation operation);
std::string_view name_of(ReduceOp op);

// These throw for an unknown name, and list the known ones.
Operation parse_operation(std::string_view name);
ReduceOp parse_reduce_op(std::string_view name);

// Whether it has a root; combines the ranks' values; multiplies by weights.
bool is_rooted(Operation operation);
bool is_reduction(Operation operation);
bool is_fused(Operation operation);

}  // namespace plait
