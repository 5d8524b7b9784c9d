#include "runtime/cuda/stream_executor.h"

#include "core/fail.h"
#include "kernels/cuda/small_kernels.h"
#include "runtime/bound_program.h"
#include "runtime/collective_work.h"
#include "runtime/cuda/links.h"

namespace plait::cuda {

// Enqueues one rank's part of a lowered schedule, for any sizes.
class StreamExecutor : BoundProgram {
 public:
  explicit StreamExecutor(Lowered lowered)
      : BoundProgram(std::move(lowered.program), /*ranks_have_cores=*/false),
        operations_(std::move(lowered.operations)) {
    if (std::max(lowered.marks, lowered.flags) > kMaxMarks) {
      fail("run: a rank has {} signals and {} waits, and on a GPU {} of each can be run",
           lowered.marks, lowered.flags, kMaxMarks);
    }
  }

  void run(GroupState& group, const Header& header, const Extents& extents, const Arrays& arrays,
           Work& work) {
    Links& links = *group.gpu;
    const Stream caller = stream_of(links.device());
    prepare(extents, arrays, work);
    const Handle window = links.begin_call(caller, binding_.window_bytes);
    for (int64_t round = 0; round < binding_.rounds; ++round) {
      turn_to(round);
      // Nothing is enqueued until every rank is known to be in the same call.
      group.rounds.begin(round == 0 ? &header : nullptr);
      group.rounds.post();
      for (int peer = 0; peer < group.members.size(); ++peer) {
        group.rounds.wait_until([&] { return group.rounds.has_arrived(peer); }, peer);
      }
      links.begin_round(caller);
      try {
        for (const StreamOp& operation : operations_) enqueue(operation, links, caller);
      } catch (...) {
        // The call's arrays and temporaries are released in the order of the caller's stream.
        set_stream(caller.device, caller.handle);
        for (const int side : {kSideStream, kNetworkStream}) {
          order_streams({caller.device, links.side_stream(side)}, caller);
        }
        throw;
      }
      links.end_round(caller);
      group.rounds.end();
    }
  }

 private:
  void enqueue(const StreamOp& operation, Links& links, Stream caller) {
    Stream stream = caller;
    if (operation.stream != kCallerStream) stream.handle = links.side_stream(operation.stream);
    switch (operation.kind) {
      case StreamOp::work:
        set_stream(stream.device, stream.handle);
        compute(operation.step, links);
        return set_stream(caller.device, caller.handle);
      case StreamOp::record:
        return links.record(operation, stream);
      case StreamOp::wait:
        return links.wait(operation, stream);
      case StreamOp::exchange:
        parcels_.clear();
        for (const int send : operation.sends) add_parcel(true, program_.sends[send], links);
        for (const int each : operation.receives) add_parcel(false, program_.receives[each], links);
        if (!parcels_.empty()) links.exchange(parcels_, stream);
    }
  }

  // Both ends find the same size, so both leave out an empty one.
  void add_parcel(bool is_send, const Program::Transfer& transfer, const Links& links) {
    const std::span<std::byte> bytes = bytes_of(transfer, links);
    if (!bytes.empty()) {
      parcels_.push_back({is_send, transfer.peer, bytes.data(), std::ssize(bytes)});
    }
  }

  std::vector<StreamOp> operations_;
  std::vector<Parcel> parcels_;
};

namespace {

class GpuCollectiveWork final : public Work {
 public:
  GpuCollectiveWork(const Header& header, int ranks, int device)
      : dtypes_{header.dtype, kernels::accumulator_of(header.out_dtype), header.out_dtype},
        op_(header.op),
        divisor_(header.op == ReduceOp::avg ? ranks : 1),
        device_(device) {}

  void copy(const Operand& source, std::span<const Operand> destinations) override {
    for (const Operand& destination : destinations) {
      if (destination.data == source.data) continue;
      copy_bytes(destination.data, source.data, source.count * source.stride, device_);
    }
  }

  void reduce(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override {
    values_.clear();
    for (const Operand& source : sources) values_.push_back(values_of(source));
    cuda::reduce({op_, epilogue ? divisor_ : 1}, values_, values_of(destinations.front()),
                 sources.front().count, device_);
    copy(destinations.front(), destinations.subspan(1));
  }

  void matmul(std::span<const Operand> sources, std::span<const Operand> destinations,
              bool epilogue) override {
    CollectiveWork().matmul(sources, destinations, epilogue);
  }

 private:
  kernels::Values values_of(const Operand& rows) const {
    return {rows.data, dtypes_[static_cast<size_t>(rows.format)]};
  }

  std::array<DType, kFormatCount> dtypes_;
  ReduceOp op_;
  int divisor_;
  int device_;
  std::vector<kernels::Values> values_;
};

}  // namespace

void run(GroupState& group, Routine& routine, const Header& header, const Extents& extents,
         const Arrays& arrays, Work& work, int device) {
  if (!group.gpu) {
    group.gpu = group.members.size() == 1 ? std::make_shared<Links>(group, device)
                : group.members.heap      ? link_processes(group, header, device)
                                          : link_threads(group, header, device);
  }
  if (group.gpu->device() != device) {
    fail("{}: x is on GPU {}, but this rank's earlier calls on the group were on GPU {}",
         name_of(header.operation), device, group.gpu->device());
  }
  if (!routine.on_gpu) {
    routine.on_gpu =
        std::make_shared<StreamExecutor>(std::move(lower(routine.proof)[group.members.rank]));
  }
  routine.on_gpu->run(group, header, extents, arrays, work);
}

void run_collective(GroupState& group, Routine& routine, const Header& header,
                    const Extents& extents, const Arrays& arrays, int device) {
  GpuCollectiveWork work(header, group.members.size(), device);
  run(group, routine, header, extents, arrays, work, device);
}

}  // namespace plait::cuda
