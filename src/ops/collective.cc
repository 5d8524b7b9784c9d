#include "ops/collective.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/copy.h"
#include "kernels/reorder.h"
#include "ops/array_forms.h"
#include "runtime/cuda/stream_executor.h"

namespace plait {
namespace {

using enum Operation;

// From here on, the copy that shared arrays save outweighs a round to find out about them.
constexpr int64_t kWorthSharingBytes = 32 * kKiB;
// Two ranks that trade all their slots move data sooner through the window, as long as it is
// cached. A gather is soon better off writing straight to its peer.
constexpr int64_t kWorthSharingInPairBytes = 16 * kMiB;
constexpr int64_t kWorthGatheringInPairBytes = kMiB;
constexpr int64_t kUnreachable = -1;

int64_t least_bytes_worth_sharing(Operation operation, int ranks) {
  if (ranks != 2 || is_rooted(operation)) return kWorthSharingBytes;
  return operation == all_gather ? kWorthGatheringInPairBytes : kWorthSharingInPairBytes;
}

bool has_only_shapes(const CollectiveOptions& options) {
  return options.algorithm.empty() && options.counts.empty() && options.displacements.empty() &&
         options.send_counts.empty() && options.recv_counts.empty() &&
         options.send_displacements.empty() && options.recv_displacements.empty();
}

}  // namespace

Collective::Collective(GroupState& group, Operation operation, const TensorView& x, int root,
                       const CollectiveOptions& options)
    : group_(group),
      operation_(operation),
      options_(options),
      form_(group.forms[static_cast<size_t>(operation)]),
      device_(x.device) {
  const DType out_dtype = options.out_dtype.value_or(
      options.out && options.out->dtype != x.dtype && is_reduction(operation) ? options.out->dtype
                                                                              : x.dtype);
  const Header& last = form_.header;
  if (form_.shape != x.shape || last.dtype != x.dtype || last.out_dtype != out_dtype ||
      last.op != options.op || last.root != root ||
      (last.options == Header::kOnGpu) != x.is_on_gpu() || !has_only_shapes(options)) {
    work_out_form(x, root, out_dtype);
  }
  arrays_.input_stride = size_of(x.dtype);
  arrays_.output_stride = size_of(out_dtype);
  if (form_.has_output) place_output();
  if (form_.reads_x) place_input(x);
}

void Collective::work_out_form(const TensorView& x, int root, DType out_dtype) {
  const Members& members = group_.members;
  form_.shape.reset();
  form_.choice = {};
  if (!is_reduction(operation_) && operation_ != custom && options_.op != ReduceOp::sum) {
    fail("{}: it takes no op", name_of(operation_));
  }
  check_supported({operation_ == custom ? all_reduce : operation_, x.dtype, out_dtype, options_.op,
                   engine_of(group_, x)});
  form_.header = {.operation = operation_,
                  .dtype = x.dtype,
                  .out_dtype = out_dtype,
                  .op = options_.op,
                  .options = x.is_on_gpu() ? Header::kOnGpu : uint8_t{0},
                  .root = root,
                  .schedule = digest_of(options_.algorithm)};
  divide_into_parts(
      operation_, {members.rank, members.size(), root}, x.shape, options_, form_,
      [&](std::span<const int64_t> own) { return group_.exchange(form_.header, own); });
  const DType accumulator = kernels::accumulator_of(out_dtype);
  Extents& extents = form_.extents;
  extents.row_bytes = {size_of(x.dtype), size_of(accumulator), size_of(out_dtype)};
  extents.round_bytes = x.is_on_gpu() ? cuda::kWindowBytes : group_.planner.round_bytes();
  form_.input_bytes = form_.reads_x ? x.bytes() : 0;
  form_.output_bytes =
      form_.has_output ? TensorView(nullptr, out_dtype, form_.out_shape).bytes() : 0;
  const int64_t longest = *std::max_element(extents.block_rows.begin(), extents.block_rows.end());

  form_.is_worth_sharing =
      members.size() > 1 &&
      longest * size_of(x.dtype) >= least_bytes_worth_sharing(operation_, members.size());
  form_.work.reset({x.dtype, accumulator, out_dtype},
                   {options_.op, options_.op == ReduceOp::avg ? members.size() : 1},
                   form_.output_bytes >= kStreamingBytes);
  if (has_only_shapes(options_)) form_.shape = x.shape;
}

void Collective::place_output() {
  if (!options_.out) {
    arrays_.own.output =
        made_.emplace(empty(form_.out_shape, form_.header.out_dtype, device_)).as<std::byte>();
    return;
  }
  const TensorView& out = *options_.out;
  check_device(name_of(operation_), "out", out.device, device_);
  arrays_.own.output = out.as<std::byte>();
  const bool is_dense = out.is_dense();
  if (is_dense && out.writable && out.dtype == form_.header.out_dtype &&
      out.shape == form_.out_shape) {
    return;
  }
  check_output(name_of(operation_), out, form_.out_shape, form_.header.out_dtype);
  arrays_.own.output = reserve(group_.output_copy, gpu_output_copy_, form_.output_bytes);
  // The rows between the parts are to stay as they are.
  if (!form_.extents.output_starts.empty()) {
    kernels::reorder(out, dense_at(out, arrays_.own.output));
  }
}

void Collective::place_input(const TensorView& x) {
  arrays_.own.input = x.as<std::byte>();
  if (!x.is_dense()) {
    arrays_.own.input = reserve(group_.input_copy, gpu_input_copy_, form_.input_bytes);
    kernels::reorder(x, dense_at(x, arrays_.own.input));
    has_copied_input_ = true;
  } else if (std::max(arrays_.own.input, arrays_.own.output) <
             std::min(arrays_.own.input + form_.input_bytes,
                      arrays_.own.output + form_.output_bytes)) {
    is_in_place_ = lies_in_place();
    if (!is_in_place_) copy_input_aside();
  }
}

std::byte* Collective::reserve(Workspace& kept, Scratch& on_gpu, int64_t bytes) const {
  return device_ == kCpu ? kept.reserve(bytes) : on_gpu.reserve(bytes, device_);
}

// In elements: where this rank's own block lies within the larger of its arrays.
int64_t Collective::own_block_offset() const {
  const Extents& extents = form_.extents;
  const int rank = group_.members.rank;
  if (!extents.output_starts.empty()) return extents.output_starts[rank];
  return std::accumulate(extents.block_rows.begin(), extents.block_rows.begin() + rank, int64_t{0});
}

// Whether the arrays overlap in just the way that an in-place goal describes.
bool Collective::lies_in_place() const {
  const Extents& extents = form_.extents;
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
  if (std::exchange(has_copied_input_, true)) return;
  std::byte* copy = reserve(group_.input_copy, gpu_input_copy_, form_.input_bytes);
  copy_bytes_on(device_, copy, arrays_.own.input, form_.input_bytes);
  arrays_.own.input = copy;
  is_in_place_ = false;
}

// Threads can reach any array of their peers, and processes those from Group::empty.
void Collective::find_shared_arrays(Need& need) {
  if (device_ != kCpu) {
    fail("{}: on a GPU no schedule can touch a peer's arrays, as 'direct' and shared_arrays do",
         name_of(operation_));
  }
  Heap* heap = group_.members.heap.get();
  const auto address_of = [&](std::byte* data, int64_t bytes,
                              const std::vector<int64_t>& starts) -> int64_t {
    if (!starts.empty()) return kUnreachable;  // only this rank knows them
    if (bytes == 0) return 0;
    return heap ? heap->offset_of(data, bytes).value_or(kUnreachable)
                : reinterpret_cast<int64_t>(data);
  };
  const std::array<int64_t, 3> own{
      address_of(arrays_.own.input, form_.input_bytes, form_.extents.input_starts),
      address_of(arrays_.own.output, form_.output_bytes, form_.extents.output_starts),
      is_in_place_};
  const std::span<const int64_t> all = group_.exchange(form_.header, own);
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
  if (device_ != kCpu) {
    return cuda::run_collective(group_, routine, form_.header, form_.extents, arrays_, device_);
  }
  const Goal& goal = routine.executor.program().goal;
  arrays_.are_apart = !is_in_place_ && !goal.in_place;
  const bool visits = goal.shared_arrays;
  if (visits) group_.monitor.begin_visit();
  routine.executor.run(form_.header, form_.extents, arrays_, form_.work);
  if (visits) group_.monitor.end_visit();
}

std::optional<Tensor> Collective::finish() {
  if (!form_.has_output || !options_.out) return std::move(made_);
  const TensorView& out = *options_.out;
  if (arrays_.own.output != out.data) kernels::reorder(dense_at(out, arrays_.own.output), out);
  return std::optional<Tensor>(std::in_place, out);
}

Routine& Collective::choose_routine() {
  Need need{.operation = operation_, .root = form_.header.root, .on_gpu = device_ != kCpu};
  const bool is_direct = options_.algorithm == "direct";
  if (group_.members.remote.empty() && (is_direct || (form_.is_worth_sharing && !need.on_gpu))) {
    find_shared_arrays(need);
  }
  if (is_direct && need.sharing != Sharing::all) {
    fail("{}: the algorithm 'direct' needs one host, and every rank's x and out from group.empty",
         name_of(operation_));
  }
  Planner& planner = group_.planner;
  if (need.sharing != Sharing::none) return planner.choose(need, form_.extents, options_.algorithm);
  if (form_.choice.routine == nullptr) {
    planner.choose(need, form_.extents, options_.algorithm);
    form_.choice = planner.last_choice();
  }
  return planner.choose_again(form_.choice);
}

std::optional<Tensor> Collective::run_built_in() {
  Routine& routine = choose_routine();
  if (is_in_place_ && !routine.is_right_in_place) copy_input_aside();
  execute(routine);
  return finish();
}

}  // namespace plait
