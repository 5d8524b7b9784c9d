#pragma once

#include <span>

#include "core/arithmetic.h"
#include "plait/dtype.h"

namespace plait::kernels {

// How x enters a row of addr's result.
enum class AddrForm : uint8_t {
  unread,    // beta is 0
  added,     // beta is 1
  scaled,    // any beta
  constant,  // any beta, and one value of x for the whole row
};

// out[i][j] = beta * x[i][j] + row_factors[i] * column_factors[j]. Strides count elements. The
// factors and beta have the type that is computed in: float for the 16-bit floats.
struct AddrRows {
  const void* x = nullptr;
  int64_t x_stride = 0;
  void* out = nullptr;
  int64_t out_stride = 0;
  const void* row_factors = nullptr;
  const void* column_factors = nullptr;
  const void* beta = nullptr;
  int64_t columns = 0;
};

// The column factors have room for a multiple of this many.
inline constexpr int64_t kAddrPadding = 32;

// One entry of the catalog.
struct AddrKernel {
  DType dtype;
  AddrForm form;
  void (*run)(const AddrRows& operands, Range rows);
  // Where not null, puts the column factors in the order that `run` reads them.
  void (*arrange)(float* column_factors, int64_t count);
};

// With the instruction set in use.
std::span<const AddrKernel> addr_kernels();

}  // namespace plait::kernels
