#pragma once

#include <span>
#include <vector>

#include "core/function_ref.h"
#include "verify/checks.h"

namespace plait {

// Gives the content of one chunk of a node's result from that of each source. Contents are numbers
// whose meaning is the caller's.
using ChunkRule = FunctionRef<int(int node, std::span<const int> sources)>;

// `memory` holds each cell's content before the schedule has run, and then after.
void run_on_symbols(const Subject& subject, const std::vector<int>& order, const Types& types,
                    std::vector<int>& memory, ChunkRule rule);

}  // namespace plait
