#pragma once

#include <map>
#include <string>

#include "kernels/tiling.h"

namespace plait::kernels {

struct TuningKey {
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the 0 of the generated comparison
  auto operator<=>(const TuningKey&) const = default;

  WeightKind kind;
  bool packed;
  bool transposed;  // a plain weight whose K is not contiguous, as that of matmul's row-major b
  bool integer_sums;
  int64_t group_size;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t threads;
};

using TuningTable = std::map<TuningKey, Tiling>;

// Empty if there is no file, or if it is damaged or from another version or machine.
TuningTable read_tuning_file(const std::string& path, bool warns);

// A reader sees the old file or the new one, and writers take turns.
void add_to_tuning_file(const std::string& path, const TuningKey& key, const Tiling& tiling);

}  // namespace plait::kernels
