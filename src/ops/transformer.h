#pragma once

#include <array>
#include <optional>

#include "plait/layer_options.h"

// What lies between a transformer's linear layers. When it decodes, these would otherwise be some
// thirty small operations of PyTorch's for each block. All work in fp32, and check their arguments.

namespace plait {

// Over the last axis.
Tensor rms_norm(const TensorView& x, const RmsNorm& norm);

struct HeadOptions {
  int64_t query_heads = 0;
  // Applied to each head, before the rotation.
  std::optional<RmsNorm> query_norm;
  std::optional<RmsNorm> key_norm;
};

// Cuts x [B, T, heads * D] into queries, keys and values, each [B, its heads, T, D], and gives the
// first two their rotary embedding. cos and sin are [B or 1, T, D].
std::array<Tensor, 3> split_heads(const TensorView& x, const TensorView& cos, const TensorView& sin,
                                  const HeadOptions& options);

struct AttendOptions {
  float scale = 1;
  // Query head h meets key head (h + offset) / queries_per_key. A shard of the heads may begin and
  // end in the middle of a key's queries.
  int64_t queries_per_key = 1;
  int64_t offset = 0;
  // bool [B or 1, 1, 1, S]. A token that may see no position gets zeros.
  std::optional<TensorView> visible;
};

// Attention for one new token of each sequence: queries [B, H, 1, D], and keys and values
// [B, key heads, S, D], give [B, 1, H * D].
Tensor attend(const TensorView& queries, const TensorView& keys, const TensorView& values,
              const AttendOptions& options);

}  // namespace plait
