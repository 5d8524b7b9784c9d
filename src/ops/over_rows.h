#pragma once

#include "core/arithmetic.h"
#include "platform/parallel.h"

namespace plait {

// Calls body(Range) on parts of the rows, in parallel if there is enough to do.
template <typename Body>
void over_rows(int64_t rows, int64_t columns, const Body& body) {
  constexpr int64_t kValuesPerThread = 16 * kKiB;  // less is not worth waking another thread for
  const int64_t parts = std::min(rows * columns / kValuesPerThread, rows);
  if (parts <= 1) return body(Range{0, rows});
  const int threads = static_cast<int>(std::min<int64_t>(parts, num_threads()));
  parallel_for(threads, [&](int part) { body(split(rows, threads, part)); });
}

}  // namespace plait
