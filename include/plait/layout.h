#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "plait/tensor.h"

namespace plait {

// Where each element of an array lies in a buffer. An index along an axis is written in the mixed
// radix of that axis's levels, and each digit times its level's stride adds to the offset.
class Layout {
 public:
  struct Level {
    bool operator==(const Level&) const = default;

    int64_t extent = 1;
    int64_t stride = 0;  // in elements
  };
  // The outermost level comes first. Extents that multiply to more than the axis's length pad it.
  using Axis = std::vector<Level>;

  // Throws if the levels do not cover the shape, a stride is negative, or the size overflows.
  Layout(const Dims& shape, std::vector<Axis> axes);

  struct Options {
    // Sets the blocks of zN, zZ, nZ and nN, and C0.
    std::optional<DType> dtype;
    // The leading dimension of row_major and column_major, or the stride of a vector.
    std::optional<int64_t> stride;
    // {p, q} of the padded layouts, {C0} of NDC1HWC0, or {N0, C0} of KDC1KHKWN1N0C0.
    Dims block;
  };
  // vector, row_major, column_major, zN, zZ, nZ, nN, padded_row_major, padded_column_major,
  // NDC1HWC0 of shape [N, C, D, H, W], or KDC1KHKWN1N0C0 of shape [N, C, Kd, Kh, Kw].
  static Layout named(std::string_view name, const Dims& shape, const Options& options);
  static Layout named(std::string_view name, const Dims& shape) { return named(name, shape, {}); }

  const Dims& shape() const { return shape_; }
  const std::vector<Axis>& axes() const { return axes_; }
  // The elements of a buffer that holds it, with its padding.
  int64_t size() const { return size_; }
  // Throws if the index is out of range.
  int64_t offset(const Dims& index) const;
  // What one axis adds to an offset.
  static int64_t offset_along(std::span<const Level> levels, int64_t index) {
    int64_t offset = 0;
    for (size_t level = levels.size(); level > 1; --level) {
      offset += index % levels[level - 1].extent * levels[level - 1].stride;
      index /= levels[level - 1].extent;
    }
    return levels.empty() ? 0 : offset + index * levels[0].stride;
  }
  bool operator==(const Layout&) const = default;

 private:
  Dims shape_;
  std::vector<Axis> axes_;
  int64_t size_ = 0;
};

}  // namespace plait
