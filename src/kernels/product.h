#pragma once

#include <span>

#include "kernels/epilogue.h"
#include "kernels/weights.h"

namespace plait::kernels {

struct Tiling;

// Some rows of x, each contiguous, and where their results go. Strides count elements.
struct RowBlock {
  int64_t rows = 0;
  const void* x = nullptr;
  int64_t x_stride = 0;
  // To the place of the first column of the product's range.
  Destination destination;
  // For int8 x. A stride of 0 gives every row the same scale.
  const float* row_scales = nullptr;
  int64_t row_scale_stride = 1;
  int64_t expert = 0;
};

// Some of a block's rows, with their scales and their part of its destination, if it has one.
RowBlock rows_of(const RowBlock& block, Range rows, DType x_dtype, const Epilogue& epilogue);

struct Product {
  const Weights* weights = nullptr;
  // Within weights->product_columns(), and aligned to weights->column_alignment(). With a gated
  // activation the results are columns [begin / 2, min(end / 2, N / 2)).
  Range columns;
  // float32, bfloat16, float16, or int8 with int8 or int4 weights.
  DType x_dtype = DType::float32;
  // [N], contiguous. It joins the integer sums, and so needs weights without groups.
  const int32_t* integer_bias = nullptr;
  // The default stores raw fp32 partial sums: the scales and the integer bias are applied, and a
  // gate's columns stay interleaved. An out_dtype of int32 stores integer sums with no scale.
  Epilogue epilogue;
  // Consecutive blocks of one expert are multiplied as one run of rows.
  std::span<const RowBlock> blocks;
  // Elements from one expert's bias to the next one's.
  int64_t bias_stride = 0;
  // In place of the model's choice. It changes no bit of the result.
  const Tiling* tiling = nullptr;
};

// Runs the products as one job, balanced by cost over the calling rank's threads. It checks
// nothing, and a repeated call allocates nothing. Any number of threads may call it at once.
void multiply(std::span<const Product> products);

inline void multiply(const Product& product) { multiply(std::span(&product, 1)); }

}  // namespace plait::kernels
