#include "kernels/reorder.h"

#include <cstring>
#include <limits>
#include <numeric>

#include "core/arithmetic.h"
#include "kernels/cuda/small_kernels.h"
#include "kernels/tiling.h"
#include "kernels/transpose.h"
#include "platform/parallel.h"

namespace plait::kernels {
namespace {

// A tile's lines, of both arrays, fit the L1 cache.
constexpr int64_t kTile = 64;

using Levels = std::span<const Layout::Level>;

struct Axis {
  bool is_plain() const { return from.size() == 1 && to.size() == 1; }

  int64_t length = 1;
  Levels from;
  Levels to;
};

// The offsets, in bytes, of a stretch of an axis.
struct Offsets {
  Offsets(const Axis& axis, Range range, int64_t step, int64_t size)
      : count(std::min(kTile, ceil_div(range.size(), step))) {
    for (int64_t i = 0; i < count; ++i) {
      from[i] = Layout::offset_along(axis.from, range.begin + i * step) * size;
      to[i] = Layout::offset_along(axis.to, range.begin + i * step) * size;
    }
  }

  int64_t count;
  int64_t from[kTile];
  int64_t to[kTile];
};

int64_t inner_stride(const Axis& axis, Levels levels) {
  return axis.length > 1 ? std::abs(levels.back().stride) : std::numeric_limits<int64_t>::max();
}

// How many elements at a time are contiguous in both arrays.
int64_t run_length(const Axis& axis) {
  if (axis.length == 1 || axis.from.back().stride != 1 || axis.to.back().stride != 1) return 1;
  const auto block = [](Levels levels) { return levels.size() > 1 ? levels.back().extent : 0; };
  const int64_t run = std::gcd(block(axis.from), block(axis.to));
  return run != 0 ? run : axis.length;
}

// A size of 0 means `bytes`. The last run may be shorter.
template <int64_t kBytes>
void copy_tile(const std::byte* from, std::byte* to, const Offsets& outer, const Offsets& inner,
               int64_t bytes, int64_t last_bytes) {
  const int64_t whole = last_bytes == bytes ? inner.count : inner.count - 1;
  for (int64_t i = 0; i < outer.count; ++i) {
    const std::byte* source = from + outer.from[i];
    std::byte* target = to + outer.to[i];
    for (int64_t j = 0; j < whole; ++j) {
      std::memcpy(target + inner.to[j], source + inner.from[j], kBytes != 0 ? kBytes : bytes);
    }
    if (whole < inner.count) {
      std::memcpy(target + inner.to[whole], source + inner.from[whole], last_bytes);
    }
  }
}

bool is_plain_transposition(const Axis& outer, const Axis& inner) {
  return outer.is_plain() && inner.is_plain() && outer.from[0].stride == 1 &&
         inner.to[0].stride == 1;
}

void copy_plane(const std::byte* from, std::byte* to, const Axis& outer, Range part,
                const Axis& inner, int64_t size) {
  if (size <= kMostTransposedSize && is_plain_transposition(outer, inner)) {
    const int64_t to_stride = outer.to[0].stride * size;
    return transpose({from + part.begin * size, inner.from[0].stride * size,
                      to + part.begin * to_stride, to_stride, inner.length, part.size()},
                     size);
  }
  const int64_t run = run_length(inner);
  const int64_t bytes = run * size;
  const auto copy = bytes == 1    ? copy_tile<1>
                    : bytes == 2  ? copy_tile<2>
                    : bytes == 4  ? copy_tile<4>
                    : bytes == 8  ? copy_tile<8>
                    : bytes == 32 ? copy_tile<32>
                                  : copy_tile<0>;
  for (int64_t i = part.begin; i < part.end; i += kTile) {
    const Offsets outer_offsets(outer, {i, part.end}, 1, size);
    for (int64_t j = 0; j < inner.length; j += kTile * run) {
      const Offsets inner_offsets(inner, {j, inner.length}, run, size);
      const int64_t last = std::min(run, inner.length - j - (inner_offsets.count - 1) * run);
      copy(from, to, outer_offsets, inner_offsets, bytes, last * size);
    }
  }
}

// `part` is of the first axis.
void copy_axes(const std::byte* from, std::byte* to, std::span<const Axis> axes, Range part,
               int64_t size) {
  if (axes.size() == 2) return copy_plane(from, to, axes[0], part, axes[1], size);
  for (int64_t i = part.begin; i < part.end; ++i) {
    copy_axes(from + Layout::offset_along(axes[0].from, i) * size,
              to + Layout::offset_along(axes[0].to, i) * size, axes.subspan(1), {0, axes[1].length},
              size);
  }
}

// Tiles span the axis along which the target is densest and, of the others, the source's densest.
template <typename MakeAxis>
void copy_array(const void* from, void* to, const Dims& shape, int64_t size,
                const MakeAxis& make_axis) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
  std::array<Axis, kMaxAxes> all;
  for (int axis = 0; axis < shape.size(); ++axis) all[axis] = make_axis(axis);
  const std::span<Axis> axes(all.data(), std::max(shape.size(), 2));
  const auto move_densest_last = [](std::span<Axis> some, Levels Axis::*side) {
    const auto denser = [side](const Axis& a, const Axis& b) {
      return inner_stride(a, a.*side) < inner_stride(b, b.*side);
    };
    std::swap(*std::min_element(some.begin(), some.end(), denser), some.back());
  };
  move_densest_last(axes, &Axis::to);
  move_densest_last(axes.first(axes.size() - 1), &Axis::from);
  // Threads share out the first axis that has a length.
  const auto first =
      std::find_if(axes.begin(), axes.end() - 2, [](const Axis& axis) { return axis.length > 1; });
  const int64_t bytes = std::accumulate(shape.begin(), shape.end(), size, std::multiplies());
  const int threads = threads_for(2 * static_cast<double>(bytes), num_threads());
  parallel_for(threads, [&](int thread) {
    copy_axes(static_cast<const std::byte*>(from), static_cast<std::byte*>(to), {first, axes.end()},
              split(first->length, threads, thread), size);
  });
}

}  // namespace

void reorder(const void* from, const Layout& source, void* to, const Layout& destination,
             int64_t element_size) {
  copy_array(from, to, source.shape(), element_size, [&](int axis) {
    return Axis{source.shape()[axis], source.axes()[axis], destination.axes()[axis]};
  });
}

void reorder(const TensorView& from, const TensorView& to) {
  if (to.is_on_gpu()) return cuda::copy(from, to);
  Layout::Level levels[kMaxAxes][2];
  copy_array(from.data, to.data, from.shape, size_of(from.dtype), [&](int axis) {
    levels[axis][0] = {from.shape[axis], from.strides[axis]};
    levels[axis][1] = {from.shape[axis], to.strides[axis]};
    return Axis{from.shape[axis], {&levels[axis][0], 1}, {&levels[axis][1], 1}};
  });
}

}  // namespace plait::kernels
