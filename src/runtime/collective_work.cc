#include "runtime/collective_work.h"

#include <vector>

#include "core/fail.h"
#include "kernels/copy.h"

namespace plait {

void CollectiveWork::copy(const Operand& source, std::span<const Operand> destinations) {
  for (const Operand& destination : destinations) {
    if (destination.data == source.data) continue;
    copy_bytes(destination.data, source.data, source.count * source.stride,
               streams_ && destination.buffer == Buffer::output);
  }
}

void CollectiveWork::reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
                            bool epilogue) {
  thread_local std::vector<kernels::Values> kept;
  std::vector<kernels::Values>& values = kept;
  values.clear();
  for (const std::span<const Operand> operands : {sources, destinations}) {
    for (const Operand& rows : operands) {
      values.push_back({rows.data, dtypes_[static_cast<size_t>(rows.format)]});
    }
  }
  const std::span all(values);
  kernels::reduce({reduction_.op, epilogue ? reduction_.divisor : 1}, all.first(sources.size()),
                  all.subspan(sources.size()), sources.front().count);
}

void CollectiveWork::matmul(std::span<const Operand> /*sources*/,
                            std::span<const Operand> /*destinations*/, bool /*epilogue*/) {
  fail("run: the schedule has a matmul, but a collective has no weights");
}

}  // namespace plait
