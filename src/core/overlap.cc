#include "core/overlap.h"

#include <cstdlib>

#include "core/arithmetic.h"
#include "core/fail.h"

namespace plait {
namespace {

int64_t step_bytes(const TensorView& view, int axis) {
  return view.shape[axis] > 1 ? std::abs(view.strides[axis]) * size_of(view.dtype) : 0;
}

// The addresses that a view spans, not counting the axes whose step is a multiple of `period`.
Range span_of(const TensorView& view, int64_t period = 0) {
  const auto first = reinterpret_cast<int64_t>(view.data);
  Range span{first, first + size_of(view.dtype)};
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (period != 0 && step_bytes(view, axis) % period == 0) continue;
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

// Whether the two keep to different parts of every stretch of `period` bytes.
bool apart_within(const TensorView& a, const TensorView& b, int64_t period) {
  const Range first = span_of(a, period);
  const Range second = span_of(b, period);
  const int64_t gap = ((second.begin - first.begin) % period + period) % period;
  return gap >= first.size() && gap + second.size() <= period;
}

// Each axis must step over all that the axes with smaller steps cover.
bool elements_may_coincide(const TensorView& view) {
  for (int axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] < 2) continue;
    int64_t covered = size_of(view.dtype);
    for (int other = 0; other < view.shape.size(); ++other) {
      if (other != axis && step_bytes(view, other) <= step_bytes(view, axis)) {
        covered += (view.shape[other] - 1) * step_bytes(view, other);
      }
    }
    if (step_bytes(view, axis) < covered) return true;
  }
  return false;
}

}  // namespace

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
