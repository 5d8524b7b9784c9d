#include <vector>

#include "core/fail.h"
#include "core/names.h"
#include "ops/shapes.h"
#include "plait/operation.h"
#include "plait/shapes.h"

namespace plait {
namespace {

using Shapes = std::span<const Dims>;

struct Rule {
  std::string_view operation;
  size_t arrays;
  Dims (*shape)(std::string_view operation, Shapes shapes, const ShapeOptions& options);
};

template <bool kHasExperts>
Dims of_linear(std::string_view operation, Shapes shapes, const ShapeOptions& options) {
  return linear_shape(operation, shapes[0], shapes[1], options.activation, kHasExperts);
}

Dims of_matmul(std::string_view operation, Shapes shapes, const ShapeOptions& /*options*/) {
  return matmul_shape(operation, shapes[0], shapes[1]);
}

Dims of_addr(std::string_view /*operation*/, Shapes shapes, const ShapeOptions& /*options*/) {
  return addr_shape(shapes[0], shapes[1], shapes[2]);
}

constexpr Rule kRules[] = {
    {"linear", 2, of_linear<false>},
    {"grouped_linear", 2, of_linear<true>},
    {"matmul", 2, of_matmul},
    {"grouped_matmul", 2, of_matmul},
    {"addr", 3, of_addr},
};

}  // namespace

Dims infer_shape(std::string_view operation, Shapes shapes, const ShapeOptions& options) {
  std::vector<Rule> rules(std::begin(kRules), std::end(kRules));
  for (int i = static_cast<int>(Operation::all_reduce); i < kOperationCount; ++i) {
    const auto on_group = static_cast<Operation>(i);
    rules.push_back({name_of(on_group), is_fused(on_group) ? 2U : 1U, shape_on_group});
  }
  std::vector<std::string_view> names;
  names.reserve(rules.size());
  for (const Rule& rule : rules) names.push_back(rule.operation);
  const Rule& rule = rules[index_of_name("operation", operation, names)];
  if (shapes.size() != rule.arrays) {
    fail("infer_shape: {} takes {} shapes, not {}", operation, rule.arrays, shapes.size());
  }
  // Making a view checks that no extent is negative and that the size does not overflow.
  for (const Dims& shape : shapes) TensorView(nullptr, DType::uint8, shape).size();
  return TensorView(nullptr, DType::uint8, rule.shape(operation, shapes, options)).shape;
}

}  // namespace plait
