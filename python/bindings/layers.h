#pragma once

#include "group.h"

namespace plait::python {

// A fused layer's keyword arguments, beyond those of linear.
struct LayerKeywords {
  nb::handle wire = Py_None;
  nb::handle norm = Py_None;
  nb::handle keep_gathered = Py_False;
  nb::handle grid = Py_None;
  nb::handle gather_inner = Py_True;
  nb::handle counts = Py_None;
  nb::handle tp_size = Py_None;
  nb::handle algorithm = Py_None;
};

// A fused layer's arguments, converted. It must stay where it was made.
struct LayerCall {
  LayerCall(std::string_view name, nb::handle x, nb::handle w, const LinearKeywords& linear,
            const LayerKeywords& keywords);

  // The result as Python is to see it.
  static nb::object wrap(const LayerResult& result, const Array& like, nb::handle out,
                         const std::optional<TensorView>& out_view);

  Array x;
  WeightArgument w;
  LinearOptionsArgument linear;
  nb::object norm_weight_object;
  std::optional<Array> norm_weight;
  std::vector<int64_t> counts;
  LayerOptions options;
};

// Zeros for None.
std::array<int, 2> to_grid(nb::handle grid, std::string_view operation);

}  // namespace plait::python
