#pragma once

#include <concepts>
#include <optional>

#include "plait/tensor.h"

namespace plait {

// A number that keeps all 64 bits of an integer.
struct Scalar {
  template <std::integral T>
  Scalar(T value) : real(static_cast<double>(value)), integer(static_cast<int64_t>(value)) {}
  Scalar(double value) : real(value) {}

  double real;
  std::optional<int64_t> integer;
};

struct AddrOptions {
  Scalar beta = 1;
  Scalar alpha = 1;
  // It may be x itself.
  std::optional<TensorView> out;
};

// beta * x + (alpha * u[i]) * v[j], with x broadcast to [n, m]. All three have one dtype: a float
// of 16 bits or more, a signed integer, uint8 or bool. With beta = 0, x is not read. Integers wrap,
// and 16-bit floats are computed in fp32 and rounded once. A new result is column-major if x is.
Tensor addr(const TensorView& x, const TensorView& u, const TensorView& v,
            const AddrOptions& options = {});

}  // namespace plait
