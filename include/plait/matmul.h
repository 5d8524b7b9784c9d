#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plait/tensor.h"

namespace plait {

struct MatmulOptions {
  // The default is a's; int8 operands always give int32.
  std::optional<DType> out_dtype;
  std::optional<TensorView> out;
};

// a [M, K] times b [K, N], with any strides. Both are floats, of any mix, or both are int8; a K at
// which int32 could overflow is refused.
Tensor matmul(const TensorView& a, const TensorView& b, const MatmulOptions& options = {});

struct GroupedMatmulOptions {
  std::optional<DType> out_dtype;
  std::optional<std::span<const TensorView>> out;
};

// a[i] times b[i] for each i, as one job. Each pair has its own sizes, dtypes and strides.
std::vector<Tensor> grouped_matmul(std::span<const TensorView> a, std::span<const TensorView> b,
                                   const GroupedMatmulOptions& options = {});

}  // namespace plait
