#include "plait/support.h"

#include <array>

#include "core/fail.h"
#include "core/operation_sets.h"

namespace plait {
namespace {

using enum DType;
using enum Operation;
using enum ReduceOp;

struct Row {
  EnumSet operations;
  EnumSet ops;
  EnumSet dtypes;
  EnumSet out_dtypes;  // none: the input's
  EnumSet engines = set_of(Engine::shared_memory, Engine::mpi, Engine::cuda);
  EnumSet modes = set_of(Mode::call, Mode::plan);
};

constexpr EnumSet kAll = ~EnumSet{0};
constexpr EnumSet kMoves = set_of(all_gather, broadcast, scatter, gather, all_to_all);
constexpr EnumSet kReductions = set_of(all_reduce, reduce, reduce_scatter);
constexpr EnumSet kLayerFloats = set_of(float16, bfloat16, float32);
constexpr EnumSet kFp8 = set_of(float8_e4m3, float8_e5m2);
constexpr EnumSet kOrdered = set_of(sum, prod, min, max);

constexpr std::array<Row, 6> kRows{{
    {kMoves, kAll, kAll, 0},
    {kReductions, kOrdered | set_of(avg), kFp8 | kLayerFloats | set_of(float64), 0},
    {kReductions, kOrdered | set_of(bit_and, bit_or, bit_xor),
     set_of(boolean, int8, uint8, int16, uint16, int32, uint32, int64, uint64), 0},
    {kReductions, set_of(sum, prod, avg), set_of(complex64, complex128), 0},
    {kReductions, kOrdered | set_of(avg), kFp8 | set_of(int8), kLayerFloats},
    {kLayers, kAll, kLayerFloats | set_of(int8), kLayerFloats},
}};

std::string_view name_of(Engine engine) {
  return engine == Engine::cuda ? "CUDA" : engine == Engine::mpi ? "MPI or TCP" : "shared memory";
}
std::string_view name_of(Mode mode) { return mode == Mode::plan ? "plan" : "call"; }

template <typename Enum>
std::string list(EnumSet set, int count) {
  if (set == kAll) return "any";
  std::string names;
  for (int i = 0; i < count; ++i) {
    const auto value = static_cast<Enum>(i);
    if (has(set, value)) names.append(names.empty() ? "" : ", ").append(name_of(value));
  }
  return names;
}

bool applies(const Row& row, const Request& request) {
  return has(row.operations, request.operation) && has(row.ops, request.op) &&
         has(row.engines, request.engine) && has(row.modes, request.mode);
}

std::string outputs_of(const Row& row) {
  return row.out_dtypes == 0 ? "the same" : list<DType>(row.out_dtypes, kDTypeCount);
}

}  // namespace

bool is_supported(const Request& request) {
  for (const Row& row : kRows) {
    const EnumSet outputs = row.out_dtypes == 0 ? set_of(request.dtype) : row.out_dtypes;
    if (applies(row, request) && has(row.dtypes, request.dtype) &&
        has(outputs, request.out_dtype)) {
      return true;
    }
  }
  return false;
}

void check_supported(const Request& request) {
  if (is_supported(request)) return;
  std::string choices;
  for (const Row& row : kRows) {
    if (!applies(row, request)) continue;
    choices += fmt::format("{}{} in and {} out", choices.empty() ? "" : "; or ",
                           list<DType>(row.dtypes, kDTypeCount), outputs_of(row));
  }
  const std::string op =
      has(kReductions, request.operation) ? fmt::format(" with op={}", name_of(request.op)) : "";
  fail("{}: {} in and {} out is not supported{} on {}. What works: {}", name_of(request.operation),
       name_of(request.dtype), name_of(request.out_dtype), op, name_of(request.engine), choices);
}

std::string support_table() {
  std::string table =
      "| operations | op | input | output | engines | modes |\n|---|---|---|---|---|---|\n";
  for (const Row& row : kRows) {
    table += fmt::format("| {} | {} | {} | {} | {} | {} |\n",
                         list<Operation>(row.operations, kOperationCount),
                         row.ops == kAll ? "-" : list<ReduceOp>(row.ops, kReduceOpCount),
                         list<DType>(row.dtypes, kDTypeCount), outputs_of(row),
                         list<Engine>(row.engines, 3), list<Mode>(row.modes, 2));
  }
  return table;
}

}  // namespace plait
