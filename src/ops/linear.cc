#include "plait/linear.h"

#include "ops/linear_arguments.h"

namespace plait {

Tensor linear(const TensorView& x, const WeightView& w, const LinearOptions& options) {
  LinearArguments call("linear", x, w, options);
  kernels::RowBlock block = call.input();
  block.destination = call.prepare_output(call.shape_like_x());
  kernels::multiply(call.product({&block, 1}));
  return call.finish();
}

}  // namespace plait
