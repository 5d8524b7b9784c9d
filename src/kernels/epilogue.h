#pragma once

#include <cstdint>

#include "plait/activation.h"
#include "plait/dtype.h"

namespace plait::kernels {

// Weights lie in panels of this many columns of the product. A gated product's panels alternate:
// 16 gate columns, their 16 up columns, and so on, with the last pair padded.
inline constexpr int64_t kPanelColumns = 16;

// What turns sums into results: activation(sum + bias) + residual, rounded once. Its dtypes are
// float32, bfloat16 or float16. Any out_dtype of four bytes takes the bits as they are.
struct Epilogue {
  // With no residual either, it then only converts.
  bool has_no_terms() const { return bias == nullptr && activation == Activation::none; }
  // Contiguous, in the weight's own order of rows: for a gate, the gate's and then the up's.
  const void* bias = nullptr;
  DType bias_dtype = DType::float32;
  Activation activation = Activation::none;
  DType residual_dtype = DType::float32;
  DType out_dtype = DType::float32;
  // Of the whole result: N, or N/2 with a gate. Only a gate needs it.
  int64_t result_columns = 0;
};

// Columns [first_column, first_column + columns) of some rows of a product. With a gate both
// numbers are multiples of 2 * kPanelColumns.
struct SumTile {
  float* sums = nullptr;  // the first of them
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
};

// Where results go. The pointers are to the place of the first one, whatever its column. Strides
// count elements. The residual is optional, and may be `out` itself.
struct Destination {
  void* out = nullptr;
  int64_t out_stride = 0;
  const void* residual = nullptr;
  int64_t residual_stride = 0;
};

// A null pointer stays null.
inline const void* advanced(const void* pointer, int64_t elements, DType dtype) {
  if (pointer == nullptr) return nullptr;
  return static_cast<const std::byte*>(pointer) + elements * size_of(dtype);
}

// The place of a result that is some rows and columns further on.
inline Destination advanced(Destination to, int64_t rows, int64_t columns,
                            const Epilogue& epilogue) {
  to.out = const_cast<void*>(advanced(to.out, rows * to.out_stride + columns, epilogue.out_dtype));
  to.residual = advanced(to.residual, rows * to.residual_stride + columns, epilogue.residual_dtype);
  return to;
}

// Works in the tile, and so spoils it, unless there is no bias, activation or residual. A value's
// bits do not depend on how the product is cut into tiles.
void apply_epilogue(const Epilogue& epilogue, const SumTile& tile, const Destination& destination);

}  // namespace plait::kernels
