#pragma once

#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "plait/linear.h"
#include "tools/limits.h"

// Generated operands, and the timing that `plait bench` and `plait tune` share.

namespace plait {

// From text such as "bf16", "bf16-plain", "int8", "fp8-g128" or "int4-g32-a8".
struct WeightChoice {
  explicit WeightChoice(std::string_view text);

  WeightKind kind;
  QuantizeOptions options;
  bool is_plain = false;
  bool is_transposed = false;  // a plain matrix that lies as matmul's b does: [K, N] by rows
};

// Throws unless it is positive, and small enough that no product of two sizes overflows.
void check_size_option(std::string_view command, int64_t size);

// Floats from -1 to 1, or any bits for another type. The same arguments give the same values.
Tensor random_array(const Dims& shape, DType dtype, uint64_t seed);

// One matrix of a dense stack, or the array itself if it is a matrix.
TensorView matrix_of(const TensorView& stack, int64_t index);

// Whether some of the result's elements, spread over all of it, are x times w transposed. All three
// are dense, but for w, which may be transposed. The tolerance follows from the operands.
// An x that is wider than w holds several side by side, whose products add up.
bool is_product(const TensorView& result, const TensorView& x, const TensorView& w,
                bool x_was_quantised = false);

// So many copies of one weight that each has left the caches before its next turn.
class ColdWeights {
 public:
  ColdWeights(const WeightChoice& choice, const Dims& shape);

  WeightView next();
  // What each stands for.
  const TensorView& values() const { return values_; }
  bool quantises_x() const { return choice_.options.activations.has_value(); }
  // Of a call in which so many rows meet so many of the weight's matrices between them.
  Demand demand_of(int64_t rows, DType x_dtype, int64_t matrices) const;

 private:
  WeightChoice choice_;
  Tensor values_;
  std::vector<PackedWeight> packed_;
  std::vector<Tensor> plain_;
  size_t turn_ = 0;
};

// The options that linear needs for such an x, with a result of its own.
LinearOptions options_for(const TensorView& x, const TensorView& out);

struct Timing {
  double median = 0;  // seconds
  double spread = 0;  // from quartile to quartile, as a share of the median
};

Timing timing_of(std::vector<double> seconds);

// Times run(0) ... run(count - 1) in turn, for about `seconds` each and at least five rounds.
std::vector<Timing> time_in_turn(int count, double seconds, FunctionRef<void(int)> run);

}  // namespace plait
