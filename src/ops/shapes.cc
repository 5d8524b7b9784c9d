#include "ops/shapes.h"

#include "core/fail.h"

namespace plait {

Dims linear_shape(std::string_view operation, const Dims& x, const Dims& w, Activation activation,
                  bool has_experts) {
  if (w.size() != (has_experts ? 3 : 2)) {
    fail("{}: {}, not {}", operation,
         has_experts ? "experts must be [L, N, K]" : "w must be [N, K]", to_string(w));
  }
  if (x.empty() || x.back() != w.back()) {
    fail("{}: x has shape {} and {} has {}; both must end in the same K", operation, to_string(x),
         has_experts ? "experts" : "w", to_string(w));
  }
  const int64_t columns = w[w.size() - 2];
  if (is_gated(activation) && columns % 2 != 0) {
    fail("{}: {} needs an even number of rows in w, not {}", operation, name_of(activation),
         columns);
  }
  Dims shape = x;
  shape.back() = is_gated(activation) ? columns / 2 : columns;
  return shape;
}

Dims matmul_shape(std::string_view operation, const Dims& a, const Dims& b) {
  if (a.size() != 2 || b.size() != 2 || a[1] != b[0]) {
    fail("{}: a has shape {} and b has {}; they must be [M, K] and [K, N]", operation, to_string(a),
         to_string(b));
  }
  return {a[0], b[1]};
}

Dims addr_shape(const Dims& x, const Dims& u, const Dims& v) {
  if (u.size() != 1 || v.size() != 1) {
    fail("addr: u and v must be vectors, but have shapes {} and {}", to_string(u), to_string(v));
  }
  const Dims shape{u[0], v[0]};
  bool broadcasts = x.size() <= 2;
  for (int axis = 0; broadcasts && axis < x.size(); ++axis) {
    broadcasts = x[axis] == 1 || x[axis] == shape[axis + 2 - x.size()];
  }
  if (!broadcasts) {
    fail("addr: x has shape {}, which does not broadcast to {}", to_string(x), to_string(shape));
  }
  return shape;
}

}  // namespace plait
