#pragma once

#include "plait/weights.h"

namespace plait {

// What some threads of this machine can do together, each second. A multiply-add counts as two.
struct Limits {
  // The rate of arithmetic for such operands.
  double operations_for(DType x_dtype, WeightKind kind, bool quantises_x) const;
  // The least time for `rows` rows of x times one weight matrix, which is read from DRAM: the
  // larger of the arithmetic's time and the reading's.
  double seconds_for(int64_t rows, DType x_dtype, const PackedWeight& w) const;

  double float_operations = 0;
  double int8_operations = 0;  // exact
  double int4_operations = 0;
  double read_bytes = 0;  // from DRAM
};

// Takes about half a second, and 256 MiB for that long.
Limits measure_limits(int threads);

// The bytes a second that the threads scale in place, in an array of this size.
double measure_scaling_rate(int threads, int64_t bytes);

}  // namespace plait
