#include <cstring>

#include "core/fail.h"
#include "runtime/header.h"
#include "tools/group_bench.h"

namespace plait {
namespace {

using enum Operation;

// Small enough that fp32 holds any reduction of them exactly.
int64_t value_at(int rank, int64_t index, ReduceOp op) {
  const auto value = static_cast<int64_t>(digest(index, rank) % 7);
  return op == ReduceOp::prod ? 1 << (value % 2) : value;
}

// Integers wrap.
template <typename Number>
Number reduced_at(int ranks, int64_t index, ReduceOp op) {
  auto result = static_cast<Number>(value_at(0, index, op));
  for (int rank = 1; rank < ranks; ++rank) {
    const auto value = static_cast<Number>(value_at(rank, index, op));
    if (op == ReduceOp::sum || op == ReduceOp::avg) result += value;
    if (op == ReduceOp::prod) result *= value;
    if (op == ReduceOp::min) result = std::min(result, value);
    if (op == ReduceOp::max) result = std::max(result, value);
    if constexpr (std::is_integral_v<Number>) {
      if (op == ReduceOp::bit_and) result &= value;
      if (op == ReduceOp::bit_or) result |= value;
      if (op == ReduceOp::bit_xor) result ^= value;
    }
  }
  return op == ReduceOp::avg ? result / ranks : result;
}

template <typename T>
void store_as(const TensorView& array, int64_t index, double real, uint64_t whole) {
  if constexpr (std::is_integral_v<T>) {
    array.as<T>()[index] = static_cast<T>(whole);
  } else if constexpr (std::is_same_v<T, double>) {
    array.as<T>()[index] = real;
  } else {
    array.as<T>()[index] = T(static_cast<float>(real));
  }
}

auto store_for(DType dtype) {
  switch (dtype) {
    case DType::float64:
      return store_as<double>;
    case DType::float32:
      return store_as<float>;
    case DType::bfloat16:
      return store_as<BFloat16>;
    case DType::float16:
      return store_as<Float16>;
    case DType::float8_e4m3:
      return store_as<Float8E4M3>;
    case DType::float8_e5m2:
      return store_as<Float8E5M2>;
    case DType::int8:
    case DType::uint8:
      return store_as<uint8_t>;
    case DType::int16:
    case DType::uint16:
      return store_as<uint16_t>;
    case DType::int32:
    case DType::uint32:
      return store_as<uint32_t>;
    case DType::int64:
    case DType::uint64:
      return store_as<uint64_t>;
    default:
      fail("bench: it takes integers and real floats, not {}", name_of(dtype));
  }
}

bool scatters(Operation operation) { return operation == reduce_scatter || operation == scatter; }
bool gathers(Operation operation) { return operation == all_gather || operation == gather; }

int64_t count_wrong(const Group& group, const CollectiveTrial& trial, const TensorView& out,
                    int64_t part) {
  const Operation operation = trial.operation;
  const auto store = store_for(trial.dtype);
  const bool is_stacked = gathers(operation) || operation == all_to_all;
  const int64_t first = scatters(operation) || operation == all_to_all ? group.rank() * part : 0;
  const Tensor wanted = empty({1}, trial.dtype);
  const int64_t size = size_of(trial.dtype);
  int64_t wrong = 0;
  for (int64_t i = 0; i < out.shape[0]; ++i) {
    if (is_reduction(operation)) {
      store(wanted, 0, reduced_at<double>(group.size(), first + i, trial.op),
            reduced_at<uint64_t>(group.size(), first + i, trial.op));
    } else {
      const int64_t value = is_stacked
                                ? value_at(static_cast<int>(i / part), first + i % part, trial.op)
                                : value_at(0, first + i, trial.op);
      store(wanted, 0, static_cast<double>(value), value);
    }
    wrong += std::memcmp(wanted.data, out.as<std::byte>() + i * size, size) != 0 ? 1 : 0;
  }
  return wrong;
}

}  // namespace

CollectiveOutcome try_collective(const Group& group, const CollectiveTrial& trial, int64_t bytes) {
  const Operation operation = trial.operation;
  if (operation == barrier)
    return {0,
            time_on_group(
                group, [] {}, [&] { group.barrier(); }),
            0, "-"};
  const bool has_parts = scatters(operation) || gathers(operation) || operation == all_to_all;
  const int64_t part = bytes / size_of(trial.dtype) / (has_parts ? group.size() : 1);
  const int64_t count = part * (has_parts ? group.size() : 1);
  const auto make_array = [&] {
    return trial.shared ? group.empty({count}, trial.dtype) : empty({count}, trial.dtype);
  };
  const Tensor first = make_array();
  const Tensor second = trial.in_place ? first : make_array();
  const auto own_part = [&](const Tensor& array) {
    return array.slice(0, group.rank() * part, (group.rank() + 1) * part);
  };
  const TensorView x = gathers(operation) ? own_part(first) : TensorView(first);
  const CollectiveOptions options{
      .op = trial.op,
      .out = scatters(operation) ? own_part(second) : TensorView(second),
      .algorithm = trial.algorithm};

  const Tensor values = empty(x.shape, trial.dtype);
  const auto store = store_for(trial.dtype);
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    const int64_t value = value_at(group.rank(), i, trial.op);
    store(values, i, static_cast<double>(value), value);
  }
  const auto write_input = [&] { std::memcpy(x.data, values.data, x.bytes()); };
  const auto call = [&] { return group.collective(operation, x, 0, options); };

  CollectiveOutcome outcome{count, time_on_group(group, write_input, [&] { call(); })};
  std::memset(second.data, 0xFF, second.bytes());
  write_input();
  if (const auto result = call()) outcome.wrong = count_wrong(group, trial, *result, part);
  outcome.algorithm = last_algorithm(group);
  outcome.wrong = *group.all_reduce({&outcome.wrong, {1}}).as<int64_t>();
  return outcome;
}

double bus_factor(Operation operation, int ranks) {
  if (operation == broadcast || operation == reduce) return 1;
  return (operation == all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

}  // namespace plait
