#pragma once

#include <array>
#include <vector>

#include "kernels/reduce.h"
#include "runtime/program.h"
#include "runtime/work.h"

namespace plait {

// The tasks of a plain collective, whose rows are single elements.
class CollectiveWork final : public Work {
 public:
  // `dtypes` is by format. `streams` is as for copy_bytes, and concerns the output.
  explicit CollectiveWork(std::array<DType, kFormatCount> dtypes = {},
                          kernels::Reduction reduction = {}, bool streams = false)
      : dtypes_(dtypes), reduction_(reduction), streams_(streams) {}

  // As if made anew, but it keeps its memory.
  void reset(std::array<DType, kFormatCount> dtypes, kernels::Reduction reduction, bool streams) {
    dtypes_ = dtypes;
    reduction_ = reduction;
    streams_ = streams;
  }

  void copy(const Operand& source, std::span<const Operand> destinations) override;
  void reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override;
  void matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override;

 private:
  std::array<DType, kFormatCount> dtypes_;
  kernels::Reduction reduction_;
  bool streams_;
  std::vector<kernels::Values> values_;
};

}  // namespace plait
