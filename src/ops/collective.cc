#include "ops/collective.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/copy.h"
#include "kernels/reorder.h"

namespace plait {
namespace {

using enum Operation;

// From here on, the copy that shared arrays save outweighs a round to find out about them.
constexpr int64_t kWorthSharingBytes = 32 * kKiB;
// An output this large would only push the window out of the caches.
constexpr int64_t kStreamingBytes = 8 * kMiB;
constexpr int64_t kUnreachable = -1;

TensorView dense_at(const TensorView& view, std::byte* data) {
  return {data, view.dtype, view.shape};
}

}  // namespace

Collective::Collective(GroupState& group, Operation operation, const TensorView& x, int root,
                       const CollectiveOptions& options)
    : group_(group), operation_(operation), options_(options) {
  const Members& members = group.members;
  const bool reduces = is_reduction(operation);
  const DType out_dtype =
      options.out_dtype.value_or(options.out && reduces ? options.out->dtype : x.dtype);
  if (!reduces && operation != custom && options.op != ReduceOp::sum) {
    fail("{}: it takes no op", name_of(operation));
  }
  check_supported({operation == custom ? all_reduce : operation, x.dtype, out_dtype, options.op,
                   engine_of(group)});
  dtypes_ = {x.dtype, kernels::accumulator_of(out_dtype), out_dtype};
  header_ = {.operation = operation,
             .dtype = x.dtype,
             .out_dtype = out_dtype,
             .op = options.op,
             .root = root,
             .schedule = digest_of(options.algorithm)};
  parts_ = divide_into_parts(
      operation, {members.rank, members.size(), root}, x.shape, options, group.extents, header_,
      [&](std::span<const int64_t> own) { return group.exchange(header_, own); });
  for (int format = 0; format < kFormatCount; ++format)
    group.extents.row_bytes[format] = size_of(dtypes_[format]);
  group.extents.round_bytes = group.planner.round_bytes();
  arrays_.input_stride = size_of(x.dtype);
  arrays_.output_stride = size_of(out_dtype);

  if (parts_.has_output) {
    if (options.out) {
      check_output(name_of(operation), *options.out, parts_.out_shape, out_dtype);
      static_cast<TensorView&>(result_) = *options.out;
    } else {
      result_ = empty(parts_.out_shape, out_dtype);
    }
    output_bytes_ = result_.bytes();
    arrays_.own.output = result_.as<std::byte>();
    if (!result_.is_dense()) {
      arrays_.own.output = group.output_copy.reserve(output_bytes_);
      // The rows between the parts are to stay as they are.
      if (!group.extents.output_starts.empty())
        kernels::reorder(result_, dense_at(result_, arrays_.own.output));
    }
  }
  if (!parts_.reads_x) return;
  input_bytes_ = x.bytes();
  arrays_.own.input = x.as<std::byte>();
  if (!x.is_dense()) {
    arrays_.own.input = group.input_copy.reserve(input_bytes_);
    kernels::reorder(x, dense_at(x, arrays_.own.input));
  } else if (std::max(arrays_.own.input, arrays_.own.output) <
             std::min(arrays_.own.input + input_bytes_, arrays_.own.output + output_bytes_)) {
    is_in_place_ = lies_in_place();
    if (!is_in_place_) copy_input_aside();
  }
}

// In elements: where this rank's own block lies within the larger of its arrays.
int64_t Collective::own_block_offset() const {
  const Extents& extents = group_.extents;
  const int rank = group_.members.rank;
  if (!extents.output_starts.empty()) return extents.output_starts[rank];
  return std::accumulate(extents.block_rows.begin(), extents.block_rows.begin() + rank, int64_t{0});
}

// Whether the arrays overlap in just the way that an in-place goal describes.
bool Collective::lies_in_place() const {
  const Extents& extents = group_.extents;
  // With starts, the parts of x may overlap each other.
  if (arrays_.input_stride != arrays_.output_stride || !extents.input_starts.empty()) return false;
  const int64_t shift = arrays_.own.output - arrays_.own.input;
  switch (operation_) {
    case reduce_scatter:
    case scatter:
      return shift == own_block_offset() * arrays_.input_stride;
    case all_gather:
    case gather:
      return -shift == own_block_offset() * arrays_.input_stride;
    case all_to_all:
      return shift == 0 && extents.output_starts.empty() &&
             std::equal(extents.block_rows.begin() + 1, extents.block_rows.end(),
                        extents.block_rows.begin());
    default:
      return shift == 0;
  }
}

void Collective::copy_input_aside() {
  std::byte* copy = group_.input_copy.reserve(input_bytes_);
  copy_bytes(copy, arrays_.own.input, input_bytes_);
  arrays_.own.input = copy;
  is_in_place_ = false;
}

// Threads can reach any array of their peers, and processes those from Group::empty.
void Collective::find_shared_arrays(Need& need) {
  Heap* heap = group_.members.heap.get();
  const auto address_of = [&](std::byte* data, int64_t bytes,
                              const std::vector<int64_t>& starts) -> int64_t {
    if (!starts.empty()) return kUnreachable;  // only this rank knows them
    if (bytes == 0) return 0;
    return heap ? heap->offset_of(data, bytes).value_or(kUnreachable)
                : reinterpret_cast<int64_t>(data);
  };
  const std::array<int64_t, 3> own{
      address_of(arrays_.own.input, input_bytes_, group_.extents.input_starts),
      address_of(arrays_.own.output, output_bytes_, group_.extents.output_starts), is_in_place_};
  const std::span<const int64_t> all = group_.exchange(header_, own);
  Sharing sharing = Sharing::all;
  for (size_t i = 0; i < all.size(); i += own.size()) {
    if (all[i] == kUnreachable) return;
    if (all[i + 1] == kUnreachable) sharing = Sharing::inputs;
  }
  need.sharing = sharing;
  const auto reach = [&](int64_t address) -> std::byte* {
    if (address == kUnreachable) return nullptr;
    return heap ? heap->address_of(address) : reinterpret_cast<std::byte*>(address);
  };
  group_.peer_arrays.clear();
  for (size_t i = 0; i < all.size(); i += own.size()) {
    group_.peer_arrays.push_back({reach(all[i]), reach(all[i + 1])});
    need.any_in_place |= all[i + 2] != 0;
  }
  arrays_.peers = group_.peer_arrays.data();
}

void Collective::execute(Routine& routine) {
  const int divisor = options_.op == ReduceOp::avg ? group_.members.size() : 1;
  CollectiveWork work(dtypes_, {options_.op, divisor}, output_bytes_ >= kStreamingBytes);
  const bool visits = routine.executor.program().goal.shared_arrays;
  if (visits) group_.monitor.begin_visit();
  routine.executor.run(header_, group_.extents, arrays_, work);
  if (visits) group_.monitor.end_visit();
}

std::optional<Tensor> Collective::finish() {
  if (!parts_.has_output) return std::nullopt;
  if (arrays_.own.output != result_.data)
    kernels::reorder(dense_at(result_, arrays_.own.output), result_);
  return std::move(result_);
}

std::optional<Tensor> Collective::run_built_in() {
  const std::vector<int64_t>& blocks = group_.extents.block_rows;
  Need need{.operation = operation_, .root = header_.root};
  const bool is_direct = options_.algorithm == "direct";
  const int64_t longest = *std::max_element(blocks.begin(), blocks.end());
  if (group_.members.remote.empty() &&
      (is_direct ||
       (group_.members.size() > 1 && longest * arrays_.input_stride >= kWorthSharingBytes))) {
    find_shared_arrays(need);
  }
  if (is_direct && need.sharing != Sharing::all) {
    fail("{}: the algorithm 'direct' needs one host, and every rank's x and out from group.empty",
         name_of(operation_));
  }
  Routine& routine = group_.planner.choose(need, group_.extents, options_.algorithm);
  if (is_in_place_ && !routine.is_right_in_place) copy_input_aside();
  execute(routine);
  return finish();
}

}  // namespace plait
