#include <array>
#include <cctype>

#include "core/arithmetic.h"
#include "core/fail.h"
#include "core/names.h"
#include "plait/layout.h"

namespace plait {
namespace {

// A block as wide as 32 bytes of elements, and one that the caller must give.
constexpr int64_t kC = -1;
constexpr int64_t kGiven = -2;

// The levels of a dense buffer, outermost first. Letter a is axis 0, b is axis 1, and so on. A
// capital counts that axis's blocks, or the whole of it; a small letter runs inside a block.
struct NamedLayout {
  std::string_view name;
  int axes;
  std::string_view order;
  std::array<int64_t, 2> block;  // of axes 0 and 1; 0 for none
};

constexpr std::array<NamedLayout, 11> kLayouts{{
    {"vector", 1, "A", {}},
    {"row_major", 2, "AB", {}},
    {"column_major", 2, "BA", {}},
    {"zN", 2, "BAab", {16, kC}},
    {"zZ", 2, "ABab", {16, kC}},
    {"nZ", 2, "ABba", {kC, 16}},
    {"nN", 2, "BAba", {kC, 16}},
    {"padded_row_major", 2, "ABab", {kGiven, kGiven}},
    {"padded_column_major", 2, "BAba", {kGiven, kGiven}},
    {"NDC1HWC0", 5, "ACBDEb", {0, kC}},
    {"KDC1KHKWN1N0C0", 5, "CBDEAab", {16, kC}},
}};

const NamedLayout& find_layout(std::string_view name) {
  std::array<std::string_view, kLayouts.size()> names;
  std::transform(kLayouts.begin(), kLayouts.end(), names.begin(),
                 [](const NamedLayout& layout) { return layout.name; });
  return kLayouts[index_of_name("layout", name, names)];
}

// The block's extent on each axis.
Dims block_of(const NamedLayout& layout, const Layout::Options& options) {
  const auto blocked = std::count_if(layout.block.begin(), layout.block.end(),
                                     [](int64_t extent) { return extent != 0; });
  const bool is_given = !options.block.empty() || layout.block[0] == kGiven;
  if (is_given && options.block.size() != blocked) {
    fail("Layout: {} takes a block of {} extents, not {}", layout.name, blocked,
         to_string(options.block));
  }
  Dims block;
  for (int axis = 0, next = 0; axis < layout.axes; ++axis) {
    int64_t extent = axis < 2 ? layout.block[axis] : 0;
    if (extent == 0) {
      extent = 1;
    } else if (is_given) {
      extent = options.block[next++];
    } else if (extent == kC) {
      if (!options.dtype) fail("Layout: {} needs a dtype, which sets its block", layout.name);
      extent = 32 / size_of(*options.dtype);
    }
    if (extent < 1) fail("Layout: block {} must be positive", to_string(options.block));
    block.push_back(extent);
  }
  return block;
}

}  // namespace

Layout Layout::named(std::string_view name, const Dims& shape, const Options& options) {
  const NamedLayout& layout = find_layout(name);
  if (shape.size() != layout.axes) {
    fail("Layout: {} has {} axes, but the shape is {}", name, layout.axes, to_string(shape));
  }
  if (options.stride && layout.block[1] != 0) fail("Layout: {} takes no stride", name);
  const Dims block = block_of(layout, options);
  std::vector<Axis> axes(layout.axes);
  int64_t stride = 1;
  for (size_t place = layout.order.size(); place-- > 0;) {
    const char letter = layout.order[place];
    const int axis = std::tolower(letter) - 'a';
    if (place == 0 && options.stride) {
      if (*options.stride < stride) {
        fail("Layout: {} of shape {} needs a stride of at least {}, not {}", name, to_string(shape),
             stride, *options.stride);
      }
      stride = *options.stride;
    }
    const int64_t blocks = shape[axis] > 0 ? (shape[axis] - 1) / block[axis] + 1 : 0;
    const int64_t extent = std::isupper(letter) != 0 ? blocks : block[axis];
    axes[axis].insert(axes[axis].begin(), {extent, stride});
    if (__builtin_mul_overflow(stride, extent, &stride)) {
      fail("Layout: the size of shape {} overflows", to_string(shape));
    }
  }
  return {shape, std::move(axes)};
}

}  // namespace plait
