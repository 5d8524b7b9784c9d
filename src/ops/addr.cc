#include "ops/addr.h"

#include <cmath>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/cuda/small_kernels.h"
#include "kernels/tiling.h"
#include "ops/array_forms.h"
#include "ops/shapes.h"
#include "platform/parallel.h"

namespace plait {
namespace {

using kernels::AddrForm;

// Calls body(Element{}, Factor{}): what an array holds, and what is computed in.
template <typename Body>
auto with_types(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::float32:
      return body(float{}, float{});
    case DType::float64:
      return body(double{}, double{});
    case DType::bfloat16:
      return body(BFloat16{}, float{});
    case DType::float16:
      return body(Float16{}, float{});
    case DType::boolean:
      return body(uint8_t{}, bool{});
    case DType::int8:
    case DType::uint8:
      return body(uint8_t{}, uint8_t{});
    case DType::int16:
      return body(uint16_t{}, uint16_t{});
    case DType::int32:
      return body(uint32_t{}, uint32_t{});
    case DType::int64:
      return body(uint64_t{}, uint64_t{});
    default:
      fail(
          "addr: x is {}; it takes float64, float32, float16, bfloat16, int8 to int64, uint8 "
          "and bool",
          name_of(dtype));
  }
}

template <typename Factor>
Factor factor_of(const Scalar& scalar, std::string_view argument) {
  if constexpr (std::is_same_v<Factor, bool>) {
    return scalar.real != 0;
  } else if constexpr (std::is_floating_point_v<Factor>) {
    // The bfloat16 kernel counts on a NaN with no payload.
    return std::isnan(scalar.real) ? std::numeric_limits<Factor>::quiet_NaN()
                                   : static_cast<Factor>(scalar.real);
  } else {
    if (scalar.integer) return static_cast<Factor>(*scalar.integer);
    if (scalar.real != std::trunc(scalar.real) || std::abs(scalar.real) > 0x1p53) {
      fail("addr: {} must be an integer for integer arrays, not {}", argument, scalar.real);
    }
    return static_cast<Factor>(static_cast<int64_t>(scalar.real));
  }
}

template <typename Element, typename Factor>
void write_factors(const TensorView& vector, Factor scale, Factor* factors) {
  for (int64_t i = 0; i < vector.shape[0]; ++i) {
    const auto value = static_cast<Factor>(vector.as<Element>()[i * vector.strides[0]]);
    using Wide = std::conditional_t<std::is_floating_point_v<Factor>, Factor, uint64_t>;
    factors[i] = static_cast<Factor>(Wide{scale} * value);
  }
}

// The product is the same either way round, so the loop may run along the result's columns.
// A new result is column-major if x is.
bool runs_transposed(const TensorView& x, const Dims& shape, const std::optional<TensorView>& out) {
  if (shape[0] < 2) return false;
  if (out) return out->strides[0] == 1 && (shape[1] < 2 || out->strides[1] != 1);
  return shape[1] == 1 || (x.shape == shape && x.strides[0] == 1 && x.strides[1] > 1);
}

// x broadcast, and turned as the loop sees it.
TensorView as_matrix(const TensorView& x, const Dims& shape, bool is_transposed) {
  TensorView matrix = TensorView(x.data, x.dtype, shape, {0, 0}).on(x.device);
  for (int axis = 0; axis < x.shape.size(); ++axis) {
    if (x.shape[axis] != 1) matrix.strides[axis + 2 - x.shape.size()] = x.strides[axis];
  }
  return is_transposed ? transposed(matrix) : matrix;
}

// `x` and `out` are turned as the loop sees them.
void enqueue_addr(const TensorView& x, const TensorView& u, const TensorView& v,
                  const AddrOptions& options, bool is_transposed, const Rows& out) {
  with_types(x.dtype, [&]<typename Element, typename Factor>(Element, Factor) {
    const auto alpha = factor_of<Factor>(options.alpha, "alpha");
    const auto beta = factor_of<Factor>(options.beta, "beta");
    const TensorView& of_rows = is_transposed ? v : u;
    const TensorView& of_columns = is_transposed ? u : v;
    cuda::launch(cuda::Addr<Element, Factor>{.rows = x.shape[0],
                                             .columns = x.shape[1],
                                             .x = beta == 0 ? nullptr : x.as<Element>(),
                                             .x_strides = {x.strides[0], x.strides[1]},
                                             .u = of_rows.as<Element>(),
                                             .u_stride = of_rows.strides[0],
                                             .v = of_columns.as<Element>(),
                                             .v_stride = of_columns.strides[0],
                                             .out = static_cast<Element*>(out.data),
                                             .out_stride = out.stride,
                                             .beta = beta,
                                             .u_scale = is_transposed ? Factor{1} : alpha,
                                             .v_scale = is_transposed ? alpha : Factor{1}},
                 x.device);
  });
}

}  // namespace

const kernels::AddrKernel& addr_kernel_for(const TensorView& x, const TensorView& u,
                                           const TensorView& v, const AddrOptions& options) {
  const Dims shape = addr_shape(x.shape, u.shape, v.shape);
  check_device("addr", "u", u.device, x.device);
  check_device("addr", "v", v.device, x.device);
  if (u.dtype != x.dtype || v.dtype != x.dtype) {
    fail("addr: x, u and v must have one dtype, but are {}, {} and {}", name_of(x.dtype),
         name_of(u.dtype), name_of(v.dtype));
  }
  if (options.out) {
    check_device("addr", "out", options.out->device, x.device);
    check_output("addr", *options.out, shape, x.dtype);
    if (!same_elements(*options.out, x)) {
      check_apart("addr", *options.out, x, "x, and is not the same array");
    }
    check_apart("addr", *options.out, u, "u");
    check_apart("addr", *options.out, v, "v");
  }
  const bool is_constant =
      as_matrix(x, shape, runs_transposed(x, shape, options.out)).strides[1] == 0;
  const AddrForm form = with_types(x.dtype, [&]<typename Factor>(auto, Factor) {
    factor_of<Factor>(options.alpha, "alpha");
    const auto beta = factor_of<Factor>(options.beta, "beta");
    return beta == 0     ? AddrForm::unread
           : is_constant ? AddrForm::constant
           : beta == 1   ? AddrForm::added
                         : AddrForm::scaled;
  });
  const auto all = kernels::addr_kernels();
  return *std::find_if(all.begin(), all.end(), [&](const kernels::AddrKernel& kernel) {
    return kernel.dtype == x.dtype && kernel.form == form;
  });
}

int64_t addr_workspace_size(const TensorView& u, const TensorView& v) {
  const int64_t factor_size = is_kernel_float(u.dtype) ? 4 : size_of(u.dtype);
  return (round_up(u.size(), kernels::kAddrPadding) + round_up(v.size(), kernels::kAddrPadding)) *
         factor_size;
}

Tensor addr(const TensorView& x, const TensorView& u, const TensorView& v,
            const AddrOptions& options) {
  const kernels::AddrKernel& kernel = addr_kernel_for(x, u, v, options);
  const Dims shape{u.shape[0], v.shape[0]};
  Tensor result = options.out ? Tensor(*options.out) : empty(shape, x.dtype, x.device);
  if (result.size() == 0) return result;

  const bool is_transposed = runs_transposed(x, shape, options.out);
  if (is_transposed && !options.out) result.strides = {1, shape[0]};
  const TensorView target = is_transposed ? transposed(result) : result;
  Output output("addr", &target, target.shape, x.dtype, x.device);
  const TensorView matrix = as_matrix(x, shape, is_transposed);
  if (x.is_on_gpu()) {
    enqueue_addr(matrix, u, v, options, is_transposed, output.rows());
    output.finish();
    return result;
  }
  Scratch x_copy;
  const bool reads_rows = kernel.form == AddrForm::added || kernel.form == AddrForm::scaled;
  const Rows rows = reads_rows ? as_rows(matrix, x_copy) : Rows{matrix.data, matrix.strides[0]};
  kernels::AddrRows operands{.x = rows.data,
                             .x_stride = rows.stride,
                             .out = output.rows().data,
                             .out_stride = output.rows().stride,
                             .columns = target.shape[1]};

  Scratch factors;
  std::byte* memory = factors.reserve(addr_workspace_size(u, v) + sizeof(double));
  with_types(x.dtype, [&]<typename Element, typename Factor>(Element, Factor) {
    auto* of_u = reinterpret_cast<Factor*>(memory);
    Factor* of_v = of_u + round_up(shape[0], kernels::kAddrPadding);
    Factor* beta = of_v + round_up(shape[1], kernels::kAddrPadding);
    write_factors<Element>(u, factor_of<Factor>(options.alpha, "alpha"), of_u);
    write_factors<Element>(v, Factor{1}, of_v);
    *beta = factor_of<Factor>(options.beta, "beta");
    if (is_transposed) std::swap(of_u, of_v);
    if (kernel.arrange != nullptr) kernel.arrange(reinterpret_cast<float*>(of_v), operands.columns);
    operands.row_factors = of_u;
    operands.column_factors = of_v;
    operands.beta = beta;
  });

  const int threads = kernels::threads_for(static_cast<double>(target.bytes()), num_threads());
  parallel_for(threads,
               [&](int thread) { kernel.run(operands, split(target.shape[0], threads, thread)); });
  output.finish();
  return result;
}

}  // namespace plait
