#pragma once

#include <optional>

#include "plait/tensor.h"
#include "runtime/collective_work.h"
#include "runtime/planner.h"

namespace plait {

// What a collective's arguments come to, wherever its arrays lie. A group keeps each operation's
// last one: working it out takes as long as a small message does to arrive.
struct CallForm {
  // Of x. With the header, it is all that a call with no counts or algorithm depends on.
  std::optional<Dims> shape;
  Header header;
  Extents extents;
  Dims out_shape;
  bool reads_x = true;
  bool has_output = true;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  bool is_worth_sharing = false;
  CollectiveWork work;
  // For arrays that are not shared.
  Planner::Choice choice;
};

}  // namespace plait
