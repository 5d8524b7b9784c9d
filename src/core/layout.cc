#include "plait/layout.h"

#include "core/fail.h"

namespace plait {
namespace {

// Far past any address space, even for the widest elements.
constexpr int64_t kMaxSize = int64_t{1} << 56;

int64_t checked_product(int64_t a, int64_t b, const Dims& shape) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxSize) {
    fail("Layout: the size of shape {} overflows", to_string(shape));
  }
  return product;
}

}  // namespace

Layout::Layout(const Dims& shape, std::vector<Axis> axes) : shape_(shape), axes_(std::move(axes)) {
  if (std::ssize(axes_) != shape.size()) {
    fail("Layout: shape {} needs levels for {} axes, not {}", to_string(shape), shape.size(),
         axes_.size());
  }
  int64_t last = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) fail("Layout: shape {} has a negative extent", to_string(shape));
    int64_t covered = 1;
    for (const Level& level : axes_[axis]) {
      if (level.extent < 0 || level.stride < 0) {
        fail("Layout: axis {} has a level with extent {} and stride {}; neither may be negative",
             axis, level.extent, level.stride);
      }
      covered = checked_product(covered, level.extent, shape);
      last += checked_product(std::max<int64_t>(level.extent - 1, 0), level.stride, shape);
      checked_product(last, 1, shape);
    }
    if (covered < shape[axis]) {
      fail("Layout: the levels of axis {} cover {} indices, but shape {} has {}", axis, covered,
           to_string(shape), shape[axis]);
    }
  }
  size_ = std::find(shape.begin(), shape.end(), 0) != shape.end() ? 0 : last + 1;
}

int64_t Layout::offset(const Dims& index) const {
  bool is_inside = index.size() == shape_.size();
  for (int axis = 0; is_inside && axis < index.size(); ++axis) {
    is_inside = index[axis] >= 0 && index[axis] < shape_[axis];
  }
  if (!is_inside) fail("Layout: shape {} has no index {}", to_string(shape_), to_string(index));
  int64_t offset = 0;
  for (int axis = 0; axis < index.size(); ++axis) offset += offset_along(axes_[axis], index[axis]);
  return offset;
}

}  // namespace plait
