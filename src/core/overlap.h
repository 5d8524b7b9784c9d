#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/arithmetic.h"
#include "plait/layout.h"
#include "plait/tensor.h"

namespace plait {

// Whether both name the same bytes as the same elements, in the same order.
bool same_elements(const TensorView& a, const TensorView& b);

// False only if they share no byte. Different columns of one matrix are told apart.
bool may_overlap(const TensorView& a, const TensorView& b);

// False only if all indices within the levels give different offsets. No extent may be 0.
bool places_may_coincide(std::span<const Layout::Level> levels);

// Many views, sorted by address, so that another need not be compared with each.
class OverlapIndex {
 public:
  explicit OverlapIndex(std::span<const TensorView> views);
  // One that may overlap `other`, which may be among them and does not count itself.
  std::optional<size_t> find(const TensorView& other) const;

 private:
  struct Entry {
    Range span;  // its end is the furthest of this entry and those before it
    size_t index;
  };

  std::span<const TensorView> views_;
  std::vector<Entry> entries_;
};

// Throws unless `out` can take a result of this shape and dtype: it is writable, and no two of its
// elements share an address.
void check_output(std::string_view operation, const TensorView& out, const Dims& shape,
                  DType dtype);

}  // namespace plait
