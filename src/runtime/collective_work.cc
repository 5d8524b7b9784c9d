#include "runtime/collective_work.h"

#include "core/fail.h"
#include "kernels/copy.h"

namespace plait {

void CollectiveWork::copy(const Operand& source, std::span<const Operand> destinations) {
  for (const Operand& destination : destinations) {
    if (destination.data == source.data) continue;
    const int64_t bytes = source.count * source.stride;
    copy_bytes(destination.data, source.data, bytes,
               destination.buffer == Buffer::output
                   ? streams_
                   : destination.is_one_way && bytes >= kWorthStreamingToPeerBytes);
  }
}

void CollectiveWork::reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
                            bool epilogue) {
  values_.resize(sources.size() + destinations.size());
  kernels::Values* next = values_.data();
  for (const Operand& rows : sources) {
    *next++ = {rows.data, dtypes_[static_cast<size_t>(rows.format)]};
  }
  for (const Operand& rows : destinations) {
    *next++ = {rows.data, dtypes_[static_cast<size_t>(rows.format)]};
  }
  const std::span all(values_);
  kernels::reduce({reduction_.op, epilogue ? reduction_.divisor : 1}, all.first(sources.size()),
                  all.subspan(sources.size()), sources.front().count);
}

void CollectiveWork::matmul(std::span<const Operand> /*sources*/,
                            std::span<const Operand> /*destinations*/, bool /*epilogue*/) {
  fail("run: the schedule has a matmul, but a collective has no weights");
}

}  // namespace plait
