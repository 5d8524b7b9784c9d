#pragma once

#include <cstdint>

#include "plait/dtype.h"

// A transformer's work on heads. All arrays of a call have one dtype: float32, bfloat16 or float16.

namespace plait::kernels {

// The rotary embedding that pairs element i with element i + width / 2. `out` may be `head`.
void rotate_head(const void* head, const void* cos, const void* sin, void* out, DType dtype,
                 int64_t width);

inline constexpr int kMaxHeadsOfTile = 4;

// Some query heads of one token, and the keys and values that they share. Strides count elements.
struct HeadTile {
  DType dtype = DType::float32;
  int heads = 1;
  int64_t width = 0;
  int64_t positions = 0;
  float scale = 1;
  const float* queries = nullptr;  // [heads, width]
  const void* keys = nullptr;      // [positions, width]
  int64_t key_stride = 0;
  const void* values = nullptr;
  int64_t value_stride = 0;
  const bool* visible = nullptr;  // [positions]; null if all are
  float* scores = nullptr;        // workspace of [heads, positions]
  void* out = nullptr;            // [heads, width]
};

// softmax(scale * queries keys^T) values, in fp32 and rounded once. Some position must be visible.
// A head's bits do not depend on the others in its tile.
void attend(const HeadTile& tile);

}  // namespace plait::kernels
