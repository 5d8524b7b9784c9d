#include "plait/reorder.h"

#include <cstring>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/reorder.h"
#include "ops/array_forms.h"

namespace plait {
namespace {

bool gives_distinct_places(const Layout& layout) {
  std::vector<Layout::Level> levels;
  for (const Layout::Axis& axis : layout.axes()) {
    levels.insert(levels.end(), axis.begin(), axis.end());
  }
  return layout.size() == 0 || !places_may_coincide(levels);
}

}  // namespace

Tensor reorder(const TensorView& x, const Layout& source, const Layout& destination,
               const std::optional<TensorView>& out) {
  check_on_cpu("reorder", "x", x);
  if (out) check_on_cpu("reorder", "out", *out);
  if (source.shape() != destination.shape()) {
    fail("reorder: the source has shape {} but the destination has {}", to_string(source.shape()),
         to_string(destination.shape()));
  }
  if (x.size() < source.size()) {
    fail("reorder: x has {} elements but its layout needs {}", x.size(), source.size());
  }
  if (!gives_distinct_places(destination)) {
    fail("reorder: the destination's levels overlap, so elements could share a place");
  }
  if (out) {
    check_output("reorder", *out,
                 out->size() == destination.size() ? out->shape : Dims{destination.size()},
                 x.dtype);
    check_apart("reorder", *out, x, "x");
  }
  Tensor result = out ? Tensor(*out) : empty({destination.size()}, x.dtype);
  Scratch x_copy;
  Scratch result_copy;
  const TensorView target = result.is_dense() ? result : dense_like(result, result_copy);
  if (target.size() > TensorView(nullptr, x.dtype, source.shape()).size()) {
    std::memset(target.data, 0, target.bytes());
  }
  kernels::reorder(as_dense(x, x_copy).data, source, target.data, destination, size_of(x.dtype));
  if (target.data != result.data) kernels::reorder(target, result);
  return result;
}

}  // namespace plait
