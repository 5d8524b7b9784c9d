#pragma once

#include <cstddef>

#include "core/arithmetic.h"
#include "plait/dtype.h"

// Partial sums in eight bits: each block of 32 is a float32 scale and then 32 int8 or e4m3 values.
// A block that holds an infinity or NaN comes back as all NaN.

namespace plait::kernels {

inline constexpr int64_t kWireBlock = 32;
inline constexpr int64_t kWireBlockBytes = 4 + kWireBlock;

// The bytes that `count` sums take in any wire type.
constexpr int64_t wire_bytes(DType wire, int64_t count) {
  return size_of(wire) == 1 ? ceil_div(count, kWireBlock) * kWireBlockBytes : count * size_of(wire);
}

void encode_blocks(DType wire, const float* sums, std::byte* blocks, int64_t count);

// Writes whole blocks, so `sums` needs room for `count` rounded up to one.
void decode_blocks(DType wire, const std::byte* blocks, float* sums, int64_t count);

}  // namespace plait::kernels
