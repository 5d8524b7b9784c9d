#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "plait/collective_options.h"
#include "runtime/call_form.h"

// How a collective's arrays divide into the parts of the ranks.

namespace plait {

struct Seat {
  int rank = 0;
  int size = 1;
  int root = 0;
};

// Given this rank's words, returns those of all ranks.
using ExchangeWords = FunctionRef<std::span<const int64_t>(std::span<const int64_t>)>;

// Checks the shapes and counts, and sets the form's sizes: its extents' blocks and starts, in
// elements, its header's, and its output's. all_to_all with only this rank's counts has to
// `exchange` them, under that header.
void divide_into_parts(Operation operation, const Seat& seat, const Dims& x_shape,
                       const CollectiveOptions& options, CallForm& form, ExchangeWords exchange);

// The sum of counts. Throws unless there are `expected`, none is negative and the sum fits.
int64_t check_counts(std::string_view operation, std::string_view argument,
                     std::span<const int64_t> counts, int64_t expected);

}  // namespace plait
