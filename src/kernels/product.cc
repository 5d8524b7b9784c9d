#include "kernels/product.h"

#include "kernels/cuda/product.h"
#include "kernels/scheduler.h"
#include "kernels/small_product.h"
#include "platform/parallel.h"

namespace plait::kernels {

RowBlock rows_of(const RowBlock& block, Range rows, DType x_dtype, const Epilogue& epilogue) {
  RowBlock part = block;
  part.rows = rows.size();
  part.x = advanced(block.x, rows.begin * block.x_stride, x_dtype);
  if (block.row_scales != nullptr) part.row_scales += rows.begin * block.row_scale_stride;
  part.destination = advanced(block.destination, rows.begin, 0, epilogue);
  return part;
}

void multiply(std::span<const Product> products) {
  if (!products.empty() && products.front().weights->device != kCpu) {
    return cuda::multiply(products);
  }
  if (are_small(products)) {
    for (const Product& product : products) multiply_small(product);
    return;
  }
  const int available = num_threads();
  const Scheduler scheduler(products, available, available > 1 ? nodes_of_rank() : 1);
  parallel_for(scheduler.threads(), [&](int thread) {
    scheduler.for_each_slab(thread, [](const Slab& slab) { multiply_slab(slab); });
  });
}

}  // namespace plait::kernels
