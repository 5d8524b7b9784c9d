#include "kernels/cuda/small_kernels.h"

#include <algorithm>
#include <vector>

#include "kernels/wire.h"
#include "platform/gpu.h"

namespace plait::cuda {
namespace {

// Adds an inner axis, as part of the last one where both arrays allow it.
void add_axis(Copy& job, int64_t extent, int64_t from_stride, int64_t to_stride) {
  if (extent == 1) return;
  const int last = job.axes - 1;
  if (last >= 0 && job.from_strides[last] == extent * from_stride &&
      job.to_strides[last] == extent * to_stride) {
    extent *= job.shape[--job.axes];
  }
  job.shape[job.axes] = extent;
  job.from_strides[job.axes] = from_stride;
  job.to_strides[job.axes++] = to_stride;
}

// Calls body(part, is_last) on the terms, at most kMaxTerms at a time. Each part after the first
// begins with `so_far`, so the order of the sum stays.
template <typename Body>
void in_parts(std::span<const Matrix> terms, const Matrix& so_far, const Body& body) {
  Matrix part[kMaxTerms];
  for (size_t kept = 0; !terms.empty(); kept = 1) {
    const size_t taken = std::min(terms.size(), kMaxTerms - kept);
    part[0] = so_far;
    std::copy_n(terms.begin(), taken, part + kept);
    terms = terms.subspan(taken);
    body(std::span<const Matrix>(part, kept + taken), terms.empty());
  }
}

template <typename SumJob>
void launch_on_terms(SumJob job, std::span<const Matrix> terms, int device) {
  job.count = static_cast<int>(terms.size());
  std::copy(terms.begin(), terms.end(), job.terms);
  launch(job, device);
}

// The few forms that job_code.h has: only min and max need a sign, bool is bits, and a complex sum
// is twice as many real ones.
void simplify(ReduceOp& op, DType& dtype, int64_t& count) {
  using enum ReduceOp;
  if (op == avg) op = sum;
  if (dtype == DType::boolean) {
    op = op == prod || op == min ? bit_and : op == sum || op == max ? bit_or : op;
    dtype = DType::uint8;
  } else if (dtype >= DType::complex64 && op == sum) {
    dtype = dtype == DType::complex64 ? DType::float32 : DType::float64;
    count *= 2;
  } else if (op != min && op != max) {
    dtype = dtype == DType::int8    ? DType::uint8
            : dtype == DType::int16 ? DType::uint16
            : dtype == DType::int32 ? DType::uint32
            : dtype == DType::int64 ? DType::uint64
                                    : dtype;
  }
}

}  // namespace

Launcher& launcher() {
  static Launcher* const loaded =
      reinterpret_cast<decltype(&plait_cuda_launcher)>(back_end_symbol("plait_cuda_launcher"))();
  return *loaded;
}

void launch(const Job& job, int device) {
  const auto is_empty = []<typename T>(const T& each) {
    if constexpr (Fold<T>) {
      return each.segments == 0 || each.length == 0;
    } else {
      return each.rows == 0 || each.columns == 0;
    }
  };
  if (!std::visit(is_empty, job)) launcher().launch(job, stream_of(device));
}

void copy(const TensorView& from, const TensorView& to) {
  if (from.size() == 0) return;
  const int64_t size = size_of(from.dtype);
  Copy job{.from = from.as<std::byte>(), .to = to.as<std::byte>()};
  for (int axis = 0; axis < from.shape.size(); ++axis) {
    add_axis(job, from.shape[axis], from.strides[axis] * size, to.strides[axis] * size);
  }
  // An element is as many contiguous bytes as every address allows.
  add_axis(job, size, 1, 1);
  const int last = job.axes - 1;
  int64_t bytes = 1;
  if (last >= 0 && job.from_strides[last] == 1 && job.to_strides[last] == 1) {
    bytes = job.shape[--job.axes];
  }
  auto bits =
      bytes | kAlignment | reinterpret_cast<int64_t>(job.from) | reinterpret_cast<int64_t>(job.to);
  for (int axis = 0; axis < job.axes; ++axis) bits |= job.from_strides[axis] | job.to_strides[axis];
  job.size = static_cast<int>(bits & -bits);
  add_axis(job, bytes / job.size, job.size, job.size);
  if (job.axes == 0) job.shape[job.axes++] = 1;
  job.columns = job.shape[job.axes - 1];
  for (int axis = 0; axis + 1 < job.axes; ++axis) job.rows *= job.shape[axis];
  launch(job, to.device);
}

void copy_rows(const Matrix& from, const Matrix& to, int64_t rows, int64_t bytes, int device) {
  const auto view = [&](const Matrix& matrix) {
    return TensorView(matrix.data, DType::uint8, {rows, bytes}, {matrix.stride, 1}).on(device);
  };
  copy(view(from), view(to));
}

void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes, int device) {
  copy_rows({from, 0, DType::uint8}, {to, 0, DType::uint8}, 1, bytes, device);
}

Convert conversion(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns,
                   int64_t width) {
  return {.rows = rows,
          .columns = width,
          .to = to,
          .rows_of_expert = rows,
          .from = from,
          .from_rows = rows,
          .from_columns = columns};
}

void fill(const Matrix& to, int64_t count, float value, int device) {
  Convert job = conversion({}, to, 1, 0, count);
  job.fill = value;
  launch(job, device);
}

void reduce(const kernels::Reduction& reduction, std::span<const kernels::Values> sources,
            kernels::Values destination, int64_t count, int device) {
  ReduceOp op = reduction.op;
  DType dtype = destination.dtype;
  simplify(op, dtype, count);
  thread_local std::vector<Matrix> terms;
  terms.clear();
  for (const auto& source : sources) {
    terms.emplace_back(source.data, 0, dtype == destination.dtype ? source.dtype : dtype);
  }
  const DType accumulator = kernels::accumulator_of(dtype);
  const Handle memory =
      terms.size() > kMaxTerms ? temporary(device, count * size_of(accumulator)) : nullptr;
  const Matrix so_far(memory.get(), 0, accumulator);
  in_parts(terms, so_far, [&](std::span<const Matrix> part, bool is_last) {
    const auto run = [&](auto job) {
      job.columns = count;
      job.out = is_last ? Matrix(destination.data, 0, dtype) : so_far;
      job.op = op;
      job.divisor = is_last ? reduction.divisor : 1;
      launch_on_terms(job, part, device);
    };
    accumulator == DType::float32 ? run(Reduce<true>()) : run(Reduce<false>());
  });
}

void finish(Finish job, std::span<const Matrix> terms, int device) {
  const Matrix out = job.out;
  const bool has_blocks = is_stored_in_blocks(out.dtype);
  const int64_t width = job.columns * (is_gated(job.activation) ? 2 : 1);
  const Handle memory =
      has_blocks || terms.size() > kMaxTerms ? temporary(device, job.rows * width * 4) : nullptr;
  const Matrix so_far(memory.get(), width * 4, DType::float32);
  if (has_blocks) job.out = so_far;
  const Finish sum{.rows = job.rows, .columns = width, .out = so_far};
  in_parts(terms, so_far, [&](std::span<const Matrix> part, bool is_last) {
    launch_on_terms(is_last ? job : sum, part, device);
  });
  if (!has_blocks) return;
  const int64_t blocks = ceil_div(width, kernels::kWireBlock);
  launch(Quantise{.segments = job.rows * blocks,
                  .length = kernels::kWireBlock,
                  .groups = blocks,
                  .columns = width,
                  .from = so_far,
                  .to = {out.data + sizeof(float), out.stride, out.dtype},
                  .group_stride = kernels::kWireBlockBytes,
                  .scales = out,
                  .scale_stride = kernels::kWireBlockBytes / 4},
         device);
}

}  // namespace plait::cuda
