#include <cstring>

#include "core/fail.h"
#include "runtime/header.h"
#include "schedule/goal.h"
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

// One rank's values, from index `first` on.
void write_values(const TensorView& array, int rank, int64_t first, ReduceOp op) {
  const auto store = store_for(array.dtype);
  for (int64_t i = 0; i < array.shape[0]; ++i) {
    const int64_t value = value_at(rank, first + i, op);
    store(array, i, static_cast<double>(value), value);
  }
}

void write_result(const TensorView& array, const Group& group, const CollectiveTrial& trial,
                  int64_t part) {
  const Operation operation = trial.operation;
  const int64_t first = scatters(operation) || operation == all_to_all ? group.rank() * part : 0;
  if (is_reduction(operation)) {
    const auto store = store_for(trial.dtype);
    for (int64_t i = 0; i < array.shape[0]; ++i) {
      store(array, i, reduced_at<double>(group.size(), first + i, trial.op),
            reduced_at<uint64_t>(group.size(), first + i, trial.op));
    }
    return;
  }
  // Broadcast and scatter have only the root's part.
  const int sources = gathers(operation) || operation == all_to_all ? group.size() : 1;
  for (int rank = 0; rank < sources; ++rank) {
    write_values(array.slice(0, rank * part, (rank + 1) * part), rank, first, trial.op);
  }
}

// A trial's two arrays, which in place are one.
struct Buffers {
  Buffers(const Group& group, const CollectiveTrial& trial, int64_t count) {
    const auto make = [&] {
      return trial.shared ? group.empty({count}, trial.dtype) : empty({count}, trial.dtype);
    };
    input = make();
    output = trial.in_place ? input : make();
  }

  Tensor input;
  Tensor output;
};

// Times a call from x to `out`, and then checks one more. `call` says whether this rank has a
// result.
CollectiveOutcome time_and_check(const Group& group, const TensorView& x, const TensorView& out,
                                 const TensorView& wanted, ReduceOp op, FunctionRef<bool()> call) {
  const Tensor values = empty(x.shape, x.dtype);
  write_values(values, group.rank(), 0, op);
  const auto write_input = [&] { std::memcpy(x.data, values.data, x.bytes()); };
  CollectiveOutcome outcome{.timing = time_on_group(group, write_input, [&] { call(); })};

  std::memset(out.data, 0xFF, out.bytes());
  write_input();
  const int64_t checked = call() ? out.bytes() : 0;
  const int64_t size = size_of(out.dtype);
  for (int64_t at = 0; at < checked; at += size) {
    if (std::memcmp(out.as<std::byte>() + at, wanted.as<std::byte>() + at, size) != 0) {
      ++outcome.wrong;
    }
  }
  return outcome;
}

int64_t total_of(const Group& group, int64_t own) {
  return *group.all_reduce({&own, {1}}).as<int64_t>();
}

}  // namespace

CollectiveOutcome try_collective(const Group& group, const CollectiveTrial& trial, int64_t bytes) {
  const Operation operation = trial.operation;
  if (operation == barrier) {
    const auto nothing = [] {};
    return {.timing = time_on_group(group, nothing, [&] { group.barrier(); }), .algorithm = "-"};
  }
  const bool has_parts = scatters(operation) || gathers(operation) || operation == all_to_all;
  const int parts = has_parts ? group.size() : 1;
  const int64_t part = bytes / size_of(trial.dtype) / parts;
  const Buffers buffers(group, trial, part * parts);
  const auto own_part_if = [&](bool is_part, const TensorView& array) {
    return is_part ? array.slice(0, group.rank() * part, (group.rank() + 1) * part) : array;
  };
  const TensorView x = own_part_if(gathers(operation), buffers.input);
  const TensorView out = own_part_if(scatters(operation), buffers.output);
  const Tensor wanted = empty(out.shape, trial.dtype);
  write_result(wanted, group, trial, part);

  const CollectiveOptions options{.op = trial.op, .out = out, .algorithm = trial.algorithm};
  CollectiveOutcome outcome = time_and_check(group, x, out, wanted, trial.op, [&] {
    return group.collective(operation, x, 0, options).has_value();
  });
  outcome.count = part * parts;
  outcome.algorithm = last_algorithm(group);
  outcome.wrong = total_of(group, outcome.wrong);
  return outcome;
}

CollectiveOutcome try_send_recv(const Group& group, const CollectiveTrial& trial, int64_t bytes) {
  const int64_t count = bytes / size_of(trial.dtype);
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const Buffers buffers(group, trial, count);
  const Tensor wanted = empty({count}, trial.dtype);
  write_values(wanted, previous, 0, trial.op);

  const std::array batch{Transfer{Transfer::send, buffers.input, next},
                         Transfer{Transfer::recv, buffers.output, previous}};
  const CollectiveOutcome outcome =
      time_and_check(group, buffers.input, buffers.output, wanted, trial.op, [&] {
        group.batch_send_recv(batch);
        return true;
      });
  return {count, outcome.timing, total_of(group, outcome.wrong), "-"};
}

double bus_factor(Operation operation, int ranks) {
  if (operation == broadcast || operation == reduce) return 1;
  return (operation == all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

}  // namespace plait
