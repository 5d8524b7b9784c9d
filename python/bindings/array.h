#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "plait/tensor.h"

namespace plait::python {

namespace nb = nanobind;

// A NumPy array, torch tensor or other DLPack tensor, seen in place for the length of a call.
// Make and destroy it with the GIL held.
class Array {
 public:
  // Errors begin with "<operation>: <argument>".
  Array(nb::handle object, std::string_view operation, std::string_view argument);
  // Nothing for None.
  static std::optional<Array> optional(nb::handle object, std::string_view operation,
                                       std::string_view argument);

  const TensorView& view() const { return view_; }
  // Throws if this kind of array cannot hold the dtype. Call it before doing the work.
  void check_can_return(DType dtype, std::string_view operation) const;
  // The tensor as an array of this one's kind, with no copy.
  nb::object wrap(const Tensor& tensor) const;

 private:
  nb::handle object_;
  nb::object keep_alive_;
  TensorView view_;
  bool is_numpy_ = false;
};

inline std::optional<TensorView> view_of(const std::optional<Array>& array) {
  return array ? std::optional(array->view()) : std::nullopt;
}

// What a call returns: `out` itself if it was given, or else the result as an array like `like`.
inline nb::object result_or_out(const Tensor& result, const Array& like, nb::handle out) {
  return out.is_none() ? like.wrap(result) : nb::borrow(out);
}

}  // namespace plait::python
