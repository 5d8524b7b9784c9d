#include "core/overlap.h"

#include <cstdlib>

#include "core/arithmetic.h"
#include "core/fail.h"

namespace plait {
namespace {

int64_t step_bytes(const TensorView& view, int axis) {
  return view.shape[axis] > 1 ? std::abs(view.strides[axis]) * size_of(view.dtype) : 0;
}

// The addresses that a view spans along the axes that count.
template <typename Predicate>
Range span_along(const TensorView& view, const Predicate& counts) {
  Range reach;  // in elements
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t along = counts(axis) ? (view.shape[axis] - 1) * view.strides[axis] : 0;
    reach = {reach.begin + std::min<int64_t>(along, 0), reach.end + std::max<int64_t>(along, 0)};
  }
  const auto first = reinterpret_cast<int64_t>(view.data);
  return {first + reach.begin * size_of(view.dtype), first + (reach.end + 1) * size_of(view.dtype)};
}

Range span_of(const TensorView& view) {
  return span_along(view, [](int) { return true; });
}

// Whether the two keep to different parts of every stretch of `period` bytes.
bool apart_within(const TensorView& a, const TensorView& b, int64_t period) {
  const auto span_within = [&](const TensorView& view) {
    return span_along(view, [&](int axis) { return step_bytes(view, axis) % period != 0; });
  };
  const Range first = span_within(a);
  const Range second = span_within(b);
  const int64_t gap = ((second.begin - first.begin) % period + period) % period;
  return gap >= first.size() && gap + second.size() <= period;
}

bool elements_may_coincide(const TensorView& view) {
  std::array<Layout::Level, kMaxAxes> levels;
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    levels[axis] = {view.shape[axis], std::abs(view.strides[axis])};
  }
  return places_may_coincide(std::span(levels).first(view.shape.size()));
}

}  // namespace

// Each level must step over all that the levels with smaller strides cover.
bool places_may_coincide(std::span<const Layout::Level> levels) {
  return std::any_of(levels.begin(), levels.end(), [&](const Layout::Level& level) {
    int64_t covered = 1;
    for (const Layout::Level& other : levels) {
      if (&other != &level && other.stride <= level.stride) {
        covered += (other.extent - 1) * other.stride;
      }
    }
    return level.extent > 1 && level.stride < covered;
  });
}

bool same_elements(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool may_overlap(const TensorView& a, const TensorView& b) {
  const Range first = span_of(a);
  const Range second = span_of(b);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  if (a.size() == 0 || b.size() == 0) return false;
  for (const TensorView* view : {&a, &b}) {
    for (int axis = 0; axis < view->shape.size(); ++axis) {
      const int64_t period = step_bytes(*view, axis);
      if (period != 0 && apart_within(a, b, period)) return false;
    }
  }
  return true;
}

OverlapIndex::OverlapIndex(std::span<const TensorView> views) : views_(views) {
  for (size_t i = 0; i < views.size(); ++i) {
    if (views[i].size() != 0) entries_.push_back({span_of(views[i]), i});
  }
  std::sort(entries_.begin(), entries_.end(),
            [](const Entry& a, const Entry& b) { return a.span.begin < b.span.begin; });
  for (size_t i = 1; i < entries_.size(); ++i) {
    entries_[i].span.end = std::max(entries_[i].span.end, entries_[i - 1].span.end);
  }
}

std::optional<size_t> OverlapIndex::find(const TensorView& other) const {
  const Range span = span_of(other);
  auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                    [&](const Entry& each) { return each.span.end <= span.begin; });
  for (; entry != entries_.end() && entry->span.begin < span.end; ++entry) {
    const TensorView& view = views_[entry->index];
    if (&view != &other && may_overlap(view, other)) return entry->index;
  }
  return std::nullopt;
}

void check_output(std::string_view operation, const TensorView& out, const Dims& shape,
                  DType dtype) {
  if (out.shape != shape || out.dtype != dtype) {
    fail("{}: out is {} {} but the result is {} {}", operation, name_of(out.dtype),
         to_string(out.shape), name_of(dtype), to_string(shape));
  }
  if (!out.writable) fail("{}: out is read-only", operation);
  if (!out.is_dense() && elements_may_coincide(out)) {
    fail("{}: elements of out overlap each other (shape {}, strides {})", operation,
         to_string(out.shape), to_string(out.strides));
  }
}

}  // namespace plait
