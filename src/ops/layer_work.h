#pragma once

#include <span>

#include "ops/linear_arguments.h"
#include "ops/routing.h"
#include "plait/operation.h"
#include "runtime/executor.h"

namespace plait {

// The tasks of a fused layer, on the same kernels and the same epilogue as `linear`.
//
// In the window, a row of x is followed by its scale if it is int8, and a row of partial sums is in
// the wire's type and has only the columns of the current pass.
class LayerWork : public Work {
 public:
  struct Target {
    const LinearArguments* arguments = nullptr;
    kernels::Destination result;
  };

  void copy(const Operand& source, std::span<const Operand> destinations) override;
  void reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override;
  void matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override;

  // The bytes that a row of x takes in the window.
  static int64_t row_bytes(DType dtype, int64_t depth);

  Operation operation = Operation::linear_all_reduce;
  std::span<const Target> targets;  // several only where they share a gather
  DType x_dtype = DType::float32;
  DType wire = DType::float32;
  // Of the product, where ranks sum. A layer whose sums would crowd the window takes several
  // passes.
  Range columns;
  const Routing* routing = nullptr;  // for experts
  bool adds_expert_bias = false;     // one rank of a team puts it into its partial sums
  kernels::Destination gathered;     // to keep the gathered rows in
  Executor* transfers = nullptr;     // to be tended during a matmul, between hosts

 protected:
  // What a matmul without the epilogue computes, and what is left for the reduce that has it.
  kernels::Product partial_product() const;
  kernels::Epilogue epilogue_of_sums() const;
  int64_t x_bytes() const { return targets.front().arguments->weights().depth * size_of(x_dtype); }
  kernels::RowBlock read(const Operand& source, int64_t skipped, int64_t own_row) const;
  void list_blocks(const Target& target, std::span<const Operand> sources,
                   std::span<const Operand> destinations,
                   std::vector<kernels::RowBlock>& blocks) const;

 private:
  void multiply(kernels::Product product, std::span<kernels::RowBlock> blocks) const;
  void sum_rows(std::span<const Operand> sources, std::span<const Operand> destinations,
                Range rows) const;
};

}  // namespace plait
