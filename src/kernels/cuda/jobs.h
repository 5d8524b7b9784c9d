#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "plait/activation.h"
#include "plait/operation.h"
#include "plait/tensor.h"

// The arguments of Plait's own GPU kernels, whose code is in job_code.h.
//
// Most are maps over `rows` by `columns`, in which a thread takes `kRows` by `kColumns` elements
// and talks to no other. A fold first reduces each of its `segments` to one number.

namespace plait::cuda {

// The elements that a thread loads at once: 16 bytes of 16-bit floats.
inline constexpr int kRun = 8;
// A longer sum goes in several launches.
inline constexpr int kMaxTerms = 16;

// Sums of these types lie in the blocks of wire.h, each with its scale.
constexpr bool is_stored_in_blocks(DType dtype) {
  return dtype == DType::int8 || dtype == DType::float8_e4m3;
}

// Each row is contiguous.
struct Matrix {
  Matrix() = default;
  Matrix(const void* data, int64_t stride, DType dtype)
      : data(static_cast<std::byte*>(const_cast<void*>(data))), stride(stride), dtype(dtype) {}

  std::byte* data = nullptr;
  int64_t stride = 0;  // bytes
  DType dtype = DType::float32;
};

// Elements of 1, 2, 4, 8 or 16 bytes. The last axis is the columns. Strides are in bytes.
struct Copy {
  static constexpr int kRows = 1;
  static constexpr int kColumns = 1;

  int64_t rows = 1;
  int64_t columns = 1;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int size = 1;
  int axes = 0;
  int64_t shape[kMaxAxes + 1] = {};
  int64_t from_strides[kMaxAxes + 1] = {};
  int64_t to_strides[kMaxAxes + 1] = {};
};

// to = (from + offset) * scale by way of float32, and `fill` beyond the source's rows and columns.
// This stages operands and expands quantised weights.
struct Convert {
  static constexpr int kRows = 1;
  static constexpr int kColumns = kRun;

  int64_t rows = 0;  // of all experts
  int64_t columns = 0;
  Matrix to;
  int64_t rows_of_expert = 0;

  Matrix from;
  int64_t from_rows = 0;  // of each expert
  int64_t from_columns = 0;
  int64_t column_stride = 1;  // elements
  int64_t expert_stride = 0;  // bytes
  bool is_int4 = false;  // two in a byte, the low one first, each plus 8, in rows of whole words
  // [experts][from_rows][groups], or null.
  const float* scales = nullptr;
  const float* offsets = nullptr;
  int64_t groups = 1;
  int32_t group_size = INT32_MAX;
  float fill = 0;
};

// The epilogue: activation((sum of the terms + integer_bias) * scales + bias) + residual. A gate's
// up projection lies `columns` after it. What is null is left out.
struct Finish {
  static constexpr int kRows = 1;
  static constexpr int kColumns = kRun;

  int64_t rows = 0;
  int64_t columns = 0;
  // Floats, one term of int32, or for the 8-bit types the blocks of wire.h.
  Matrix terms[kMaxTerms];
  int count = 1;
  const int32_t* integer_bias = nullptr;
  const float* column_scales = nullptr;
  const float* row_scales = nullptr;
  int64_t row_scale_stride = 0;
  Matrix bias;
  Activation activation = Activation::none;
  Matrix residual;
  Matrix out;
  // Where each expert's rows end. Each then has biases and column scales of its own.
  const int32_t* ends = nullptr;
  int experts = 0;
};

// As kernels::reduce. With kInFloats the result's accumulator is float32.
template <bool kInFloats>
struct Reduce {
  static constexpr int kRows = 1;
  static constexpr int kColumns = kRun;

  int64_t rows = 1;
  int64_t columns = 0;
  Matrix terms[kMaxTerms];
  int count = 0;
  Matrix out;
  ReduceOp op = ReduceOp::sum;
  int divisor = 1;
};

// Strides count elements. `Factor` is the type that is computed in.
template <typename Element, typename Factor>
struct Addr {
  // Four loads of 16 bytes are in flight in each thread.
  static constexpr int kRows = 4;
  static constexpr int kColumns = 16 / sizeof(Element);

  int64_t rows = 0;
  int64_t columns = 0;
  const Element* x = nullptr;  // null if beta is 0
  int64_t x_strides[2] = {};
  const Element* u = nullptr;
  int64_t u_stride = 0;
  const Element* v = nullptr;
  int64_t v_stride = 0;
  Element* out = nullptr;
  int64_t out_stride = 0;
  Factor beta{};
  // One of them is alpha and the other is 1, since u and v may have changed places.
  Factor u_scale{};
  Factor v_scale{};
};

// A fold over each row: RMSNorm.
struct Normalise {
  int64_t segments = 0;
  int64_t length = 0;
  Matrix from;
  Matrix weight;
  Matrix to;
  float eps = 0;
};

// A fold over each `length` columns of each row: symmetric int8 or e4m3 values, and their scale.
struct Quantise {
  int64_t segments = 0;
  int64_t length = 0;
  int64_t groups = 1;  // in a row
  int64_t columns = 0;
  Matrix from;
  Matrix to;
  int64_t group_stride = 0;  // elements, as is the scales'
  Matrix scales;
  int64_t scale_stride = 0;
};

// One product of a grouped launch. Strides count elements.
struct Group {
  const std::byte* x = nullptr;
  const std::byte* w = nullptr;
  std::byte* out = nullptr;
  int64_t strides[3] = {};
  int32_t shape[3] = {};  // M, N, K
};

// The groups as CUTLASS reads them: an array in GPU memory for each field.
struct GroupTable {
  const std::byte** x = nullptr;
  const std::byte** w = nullptr;
  std::byte** out = nullptr;
  int64_t* strides[3] = {};
  int32_t* shapes = nullptr;
};

// Fills the table from the launch's own arguments, which a graph keeps, as it would no host array.
struct ListGroups {
  static constexpr int kRows = 1;
  static constexpr int kColumns = 1;
  static constexpr int kMost = 48;  // arguments take at most 4 KiB

  int64_t rows = 1;
  int64_t columns = 0;
  GroupTable table;
  int64_t first = 0;
  Group groups[kMost];
};

// Fills it from counts or ends on the GPU. They are clamped, so that no group leaves the arrays.
struct CountGroups {
  static constexpr int kRows = 1;
  static constexpr int kColumns = 1;

  int64_t rows = 1;
  int64_t columns = 0;  // experts
  GroupTable table;
  Group all;  // every row, with the first expert
  int64_t x_row_bytes = 0;
  int64_t expert_bytes = 0;
  int64_t out_row_bytes = 0;
  Matrix given;  // int32 or int64, one in a row
  bool are_ends = false;
  int32_t* ends = nullptr;
};

using Job = std::variant<Copy, Convert, Finish, Reduce<true>, Reduce<false>, Normalise, Quantise,
                         ListGroups, CountGroups, Addr<float, float>, Addr<double, double>,
                         Addr<BFloat16, float>, Addr<Float16, float>, Addr<uint8_t, bool>,
                         Addr<uint8_t, uint8_t>, Addr<uint16_t, uint16_t>, Addr<uint32_t, uint32_t>,
                         Addr<uint64_t, uint64_t>>;

template <typename T>
concept Fold = requires(T job) {
  job.segments;
};

}  // namespace plait::cuda
