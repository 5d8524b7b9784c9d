#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "plait/collective_options.h"
#include "runtime/bind.h"
#include "runtime/header.h"

// How a collective's arrays divide into the parts of the ranks.

namespace plait {

struct Seat {
  int rank = 0;
  int size = 1;
  int root = 0;
};

struct Parts {
  Dims out_shape;
  bool reads_x = true;
  bool has_output = true;
};

// Given this rank's words, returns those of all ranks.
using ExchangeWords = FunctionRef<std::span<const int64_t>(std::span<const int64_t>)>;

// Checks the shapes and counts. Sets the extents' blocks and starts, in elements, and the header's
// sizes. all_to_all with only this rank's counts has to `exchange` them, under that header.
Parts divide_into_parts(Operation operation, const Seat& seat, const Dims& x_shape,
                        const CollectiveOptions& options, Extents& extents, Header& header,
                        ExchangeWords exchange);

// The sum of counts. Throws unless there are `expected`, none is negative and the sum fits.
int64_t check_counts(std::string_view operation, std::string_view argument,
                     std::span<const int64_t> counts, int64_t expected);

}  // namespace plait
