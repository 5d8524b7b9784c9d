#include "plait/matmul.h"

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/small_product.h"
#include "ops/linear_arguments.h"
#include "ops/shapes.h"

namespace plait {
namespace {

DType result_dtype(std::string_view operation, DType a, DType b, std::optional<DType> asked) {
  if (a == DType::int8 && b == DType::int8) {
    if (asked && *asked != DType::int32) {
      fail("{}: int8 operands give int32, not out_dtype {}", operation, name_of(*asked));
    }
    return DType::int32;
  }
  if (!is_kernel_float(a) || !is_kernel_float(b)) {
    fail("{}: a is {} and b is {}; both must be int8, or each float32, bfloat16 or float16",
         operation, name_of(a), name_of(b));
  }
  check_float(operation, "out_dtype", asked.value_or(a));
  return asked.value_or(a);
}

// One checked pair. Nothing is written to `out` until its product runs.
class Pair {
 public:
  Pair(std::string_view operation, const TensorView& a, const TensorView& b,
       std::optional<DType> out_dtype, const TensorView* out)
      : a_dtype_(a.dtype),
        output_(operation, out, matmul_shape(operation, a.shape, b.shape),
                result_dtype(operation, a.dtype, b.dtype, out_dtype), a.device),
        weights_(kernels::plain_weights(b, false)) {
    check_device(operation, "b", b.device, a.device);
    if (a.dtype == DType::int8) check_integer_depth(operation, WeightKind::int8, a.shape[1]);
    if (out != nullptr) {
      check_apart(operation, *out, a, "a");
      check_apart(operation, *out, b, "b");
    }
    std::swap(weights_.columns, weights_.depth);
    std::swap(weights_.column_stride, weights_.depth_stride);
    // Columns too few for a vector are better copied, so that the lanes can run along K.
    if (!b.is_on_gpu() && b.shape[1] < kernels::kLeastSmallColumns && b.shape[0] >= 32) {
      weights_ = kernels::plain_weights(as_dense(transposed(b), b_copy_), false);
    }
    const Rows rows = as_rows(a, a_copy_);
    block_ = {.rows = a.shape[0],
              .x = rows.data,
              .x_stride = rows.stride,
              .destination = {output_.rows().data, output_.rows().stride}};
  }

  kernels::Product product() const {
    return {.weights = &weights_,
            .columns = {0, weights_.columns},
            .x_dtype = a_dtype_,
            .epilogue = {.out_dtype = output_.dtype()},
            .blocks = {&block_, 1}};
  }
  Tensor finish() { return output_.finish(); }

 private:
  DType a_dtype_;
  Output output_;
  kernels::Weights weights_;
  kernels::RowBlock block_;
  Scratch a_copy_;
  Scratch b_copy_;
};

// The pairs run at once, so no result may touch another pair's arrays.
void check_pairs_apart(std::span<const TensorView> a, std::span<const TensorView> b,
                       std::span<const TensorView> out) {
  const OverlapIndex results(out);
  for (size_t i = 0; i < out.size(); ++i) {
    const auto check = [&](const TensorView& array, std::string_view name) {
      if (const auto found = results.find(array)) {
        fail("grouped_matmul: out[{}] overlaps {}[{}]", *found, name, i);
      }
    };
    check(a[i], "a");
    check(b[i], "b");
    check(out[i], "out");
  }
}

}  // namespace

Tensor matmul(const TensorView& a, const TensorView& b, const MatmulOptions& options) {
  Pair pair("matmul", a, b, options.out_dtype, options.out ? &*options.out : nullptr);
  kernels::multiply(pair.product());
  return pair.finish();
}

std::vector<Tensor> grouped_matmul(std::span<const TensorView> a, std::span<const TensorView> b,
                                   const GroupedMatmulOptions& options) {
  if (a.size() != b.size()) {
    fail("grouped_matmul: a has {} matrices but b has {}", a.size(), b.size());
  }
  if (options.out) {
    if (options.out->size() != a.size()) {
      fail("grouped_matmul: out has {} matrices but a has {}", options.out->size(), a.size());
    }
    check_pairs_apart(a, b, *options.out);
  }
  const auto pairs = std::make_unique_for_overwrite<std::optional<Pair>[]>(a.size());
  std::vector<kernels::Product> products;
  products.reserve(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    try {
      check_device("grouped_matmul", "a", a[i].device, a.front().device);
      pairs[i].emplace("grouped_matmul", a[i], b[i], options.out_dtype,
                       options.out ? &(*options.out)[i] : nullptr);
    } catch (const Error& error) {
      fail("{} (pair {})", error.what(), i);
    }
    products.push_back(pairs[i]->product());
  }
  kernels::multiply(products);
  std::vector<Tensor> results;
  results.reserve(a.size());
  for (size_t i = 0; i < a.size(); ++i) results.push_back(pairs[i]->finish());
  return results;
}

}  // namespace plait
