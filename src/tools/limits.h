#pragma once

#include <cstdint>
#include <memory>

namespace plait {

// What some threads of this machine can do together, each second. A multiply-add counts as two.
struct Limits {
  double float_operations = 0;
  double int8_operations = 0;  // exact
  double int4_operations = 0;
  double read_bytes = 0;  // from DRAM
};

// What one call of a product cannot do without.
struct Demand {
  double operations = 0;
  double Limits::*rate = &Limits::float_operations;
  int64_t x_bytes = 0;
  int64_t weight_bytes = 0;
  // Of all the weights that calls read in turn, which decides whether a cache can hold them.
  int64_t weight_footprint = 0;
};

// Keeps the best rates that it has seen. On a shared host memory is slower by a quarter for seconds
// at a time, so a limit has to be sampled beside whatever is compared with it. It holds 256 MiB.
class LimitMeter {
 public:
  explicit LimitMeter(int threads);

  const Limits& best() const { return best_; }
  // Takes about 50 ms.
  void sample();
  // The larger of the arithmetic's time and the time to read the operands from where they lie.
  double least_seconds(const Demand& demand) const;

 private:
  double reading_rate(int64_t footprint) const;

  int threads_;
  int64_t share_bytes_;  // of each thread
  std::shared_ptr<void> memory_;
  Limits best_;
};

// The best of a second's samples.
Limits measure_limits(int threads);

// The bytes a second that the threads scale in place, in an array of this size.
double measure_scaling_rate(int threads, int64_t bytes);

}  // namespace plait
