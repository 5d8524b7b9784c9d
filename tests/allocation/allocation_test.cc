// A program of its own, since it takes the place of the allocator.

#include <gtest/gtest.h>

#include "plait/plan.h"
#include "plait/threads.h"
#include "ranks.h"

namespace {
thread_local int64_t allocations = 0;
}

extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) {
  ++allocations;
  return __libc_malloc(bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  ++allocations;
  return __libc_memalign(alignment, bytes);
}
}

namespace plait {
namespace {

using enum Operation;

template <typename Call>
int64_t allocations_of(const Call& call) {
  const int64_t before = allocations;
  call();
  return allocations - before;
}

Tensor zeros(const Dims& shape) {
  Tensor tensor = empty(shape, DType::float32);
  std::fill_n(tensor.as<float>(), tensor.size(), 0.0F);
  return tensor;
}

TEST(Allocation, ARepeatedCollectiveAllocatesOnlyItsOutput) {
  testing::on_hosts("aaa", [](const Group& group) {
    for (const Operation operation :
         {all_reduce, reduce, reduce_scatter, all_gather, broadcast, scatter, gather, all_to_all}) {
      for (const int64_t rows : {6, 300'000}) {
        const Tensor x = zeros({rows});
        const std::optional<Tensor> first = group.collective(operation, x, 0);
        const int64_t for_output = allocations_of([&] {
          if (first) empty(first->shape, first->dtype);
        });
        EXPECT_EQ(for_output > 0, first.has_value());
        EXPECT_EQ(allocations_of([&] { group.collective(operation, x, 0); }), for_output);
        EXPECT_EQ(allocations_of([&] { group.collective(operation, x, 0, {.out = first}); }), 0);
        Plan plan(group, operation, x);
        EXPECT_EQ(allocations_of([&] { plan.run(x); }), 0) << name_of(operation);
      }
    }
  });
}

TEST(Allocation, ARepeatedLayerAllocatesNothing) {
  spawn(2, [](const Group& group) {
    set_num_threads(1);
    const PackedWeight dense = pack(zeros({48, 64}));
    const PackedWeight experts = pack(zeros({2, 48, 64}));
    const Tensor x = zeros({8, 64});
    const std::vector<int64_t> counts(8, 2);
    const std::vector<std::pair<Operation, LayerOptions>> layers{
        {linear_all_reduce, {}},
        {linear_all_reduce, {.wire = DType::int8, .norm = RmsNorm{{x.as<float>(), {48}}}}},
        {linear_reduce_scatter, {}},
        {all_gather_linear, {}},
        {all_gather_linear_reduce_scatter, {.grid = {1, 2}}},
        {dispatch_linear, {.counts = counts}},
        {linear_combine, {.counts = counts}}};
    for (auto [operation, options] : layers) {
      const PackedWeight& w = options.counts.empty() ? dense : experts;
      Plan plan(group, operation, x, w, options);
      EXPECT_EQ(allocations_of([&] { plan.run(x); }), 0) << name_of(operation);
      const LayerResult first = group.layer(operation, x, w, options);
      options.out = first;
      options.second_out = first.second;
      const int64_t repeated =
          allocations_of([&, op = operation, &given = options] { group.layer(op, x, w, given); });
      EXPECT_EQ(repeated, 0) << name_of(operation);
    }
  });
}

}  // namespace
}  // namespace plait
