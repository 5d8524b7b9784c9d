#pragma once

#include "array.h"
#include "plait/linear.h"

// Python's arguments of linear, for it and for the layers built on it. Make and destroy these with
// the GIL held, and keep them for the length of the call.

namespace plait::python {

// An array, or a Python number as an array of no axes. Nothing for None.
class ArrayOrNumber {
 public:
  ArrayOrNumber(nb::handle object, std::string_view operation, std::string_view argument);
  std::optional<TensorView> view() const;

 private:
  std::optional<Array> array_;
  std::optional<double> number_;
};

// A PackedWeight or a plain array.
class WeightArgument {
 public:
  WeightArgument(nb::handle object, std::string_view operation, std::string_view argument = "w");
  WeightView view() const { return plain_ ? WeightView(plain_->view()) : WeightView(*packed_); }

 private:
  const PackedWeight* packed_ = nullptr;
  std::optional<Array> plain_;
};

// Each may be None.
struct LinearKeywords {
  nb::handle bias = Py_None;
  nb::handle activation = Py_None;
  nb::handle residual = Py_None;
  nb::handle x_scale = Py_None;
  nb::handle out_dtype = Py_None;
  nb::handle out = Py_None;
};

class LinearOptionsArgument {
 public:
  // Also checks that an array of x's kind can hold the result.
  LinearOptionsArgument(const LinearKeywords& keywords, const Array& x, std::string_view operation);
  LinearOptionsArgument(const LinearOptionsArgument&) = delete;
  const LinearOptions& options() const { return options_; }

 private:
  std::optional<Array> bias_, residual_, out_;
  ArrayOrNumber x_scale_;
  LinearOptions options_;
};

// Runs the work with the GIL released.
template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

}  // namespace plait::python
