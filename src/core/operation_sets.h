#pragma once

#include "core/enum_set.h"
#include "plait/operation.h"

namespace plait {

inline constexpr EnumSet kLayers =
    set_of(Operation::linear_all_reduce, Operation::linear_reduce_scatter,
           Operation::all_gather_linear, Operation::all_gather_linear_reduce_scatter,
           Operation::dispatch_linear, Operation::linear_combine);

}  // namespace plait
