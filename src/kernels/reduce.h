#pragma once

#include <cstddef>
#include <span>

#include "plait/dtype.h"
#include "plait/operation.h"

namespace plait::kernels {

struct Values {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
};

// The dtype of unfinished sums: float32 for it and all narrower floats, or else the result's own.
constexpr DType accumulator_of(DType result) {
  return result >= DType::float8_e4m3 && result <= DType::float32 ? DType::float32 : result;
}

struct Reduction {
  ReduceOp op = ReduceOp::sum;
  int divisor = 1;  // applied to the result before it is rounded
};

// Combines `count` values of each source, in the order listed, and rounds once. The destinations
// share a dtype, and one may be a source. If their accumulator is float32, the sources may be any
// such floats or int8; otherwise all have one dtype.
void reduce(const Reduction& reduction, std::span<const Values> sources,
            std::span<const Values> destinations, int64_t count);

}  // namespace plait::kernels
