#pragma once

#include <optional>
#include <string>

#include "kernels/tiling.h"

// The choices that `plait tune` has saved, in one file for each CPU model and instruction set.

namespace plait::kernels {

// In $XDG_CACHE_HOME/plait, or else ~/.cache/plait. Empty if there is neither.
std::string tuning_path();

// The saved tiling, if there is one, or else the model's. A choice serves every number of rows up
// to the same power of two. The file is read once; a damaged or foreign one gives one warning.
Tiling tiling_for(const Problem& problem, int threads);

// Adds to the file, which it replaces in one step, and puts the choice to use at once.
void save_tiling(const Problem& problem, int threads, const Tiling& tiling);

// Reads the file again at the next call. No kernel may be running.
void forget_tunings();

}  // namespace plait::kernels
