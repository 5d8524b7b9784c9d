#pragma once

#include "core/function_ref.h"
#include "kernels/slab.h"

// The one scheduler for dense and grouped products. All the work is laid along a line, by product,
// expert, NUMA node, slab of rows and columns, and each thread takes an equal stretch of its cost.
// A thread packs the rows that it needs itself, so no thread waits for another.

namespace plait::kernels {

class Scheduler {
 public:
  // It uses as many of the available threads as the work repays.
  Scheduler(std::span<const Product> products, int available_threads, int nodes);

  int threads() const { return threads_; }
  void for_each_slab(int thread, FunctionRef<void(const Slab&)> body) const;

 private:
  std::span<const Product> products_;
  double cost_ = 0;
  int threads_ = 1;
  int nodes_;
};

}  // namespace plait::kernels
