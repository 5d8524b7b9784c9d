#include <algorithm>

#include "core/fail.h"
#include "formats/msccl.h"
#include "formats/msccl_assembler.h"
#include "schedule/goal.h"
#include "schedule/graph.h"
#include "schedule/progress.h"

namespace plait::msccl {
namespace {

// Cuts tasks into steps, which take at most one message and one local operand. Signals and waits
// have no counterpart: the assembler orders what conflicts.
class Lowering {
 public:
  Lowering(const Graph& graph, Assembler& assembler) : assembler_(assembler) {
    for (const Graph::Port& port : graph.ports) {
      spare_channel_ = std::max<int64_t>(spare_channel_, graph.slice_of(port).index + int64_t{1});
    }
    if (spare_channel_ >= kUnbounded) fail("channel {} is too high", spare_channel_ - 1);
  }

  void lower(const Task& task, int rank) {
    if (task.sources.empty() || task.sources.front().count == 0) return;
    rank_ = rank;
    sources_ = task.sources;
    destinations_ = task.destinations;
    home_.reset();
    const auto own = std::find_if(destinations_.begin(), destinations_.end(),
                                  [&](const Slice& slice) { return is_local(slice); });
    const auto is_own = [&](const Slice& slice) {
      return own != destinations_.end() && assembler_.aliases(slice, *own);
    };
    // A step adds to a local operand, so one goes first if the order of one addition allows.
    if (sources_.size() > 1 && is_local(sources_[1]) &&
        (!is_local(sources_[0]) || is_own(sources_[1]))) {
      std::swap(sources_[0], sources_[1]);
    }
    // The sum can grow in a destination, unless a later term lies there.
    if (own != destinations_.end() && std::none_of(sources_.begin() + 1, sources_.end(), is_own)) {
      home_ = *own;
    }

    std::optional<Slice> value;
    for (const Slice& source : sources_) value = absorb(value, source, &source == &sources_.back());
    for (const Slice& destination : destinations_) {
      if (destination != value) deliver(value.value(), destination);
    }
  }

 private:
  bool is_local(const Slice& slice) const {
    return slice.buffer != Buffer::message && slice.rank == rank_;
  }

  Slice spare_message(int peer, int count) const {
    return message(peer, count, static_cast<int>(spare_channel_));
  }

  Slice home() {
    if (!home_) home_ = assembler_.add_scratch(rank_, sources_.front().count);
    return *home_;
  }

  // Adds one source to the sum so far, and returns where the new sum lies, if anywhere.
  std::optional<Slice> absorb(const std::optional<Slice>& sum, const Slice& source, bool is_last) {
    if (is_local(source)) {
      if (!sum) return source;
      if (*sum != home()) assembler_.add({.rank = rank_, .source = sum, .destination = home()});
      assembler_.add({.rank = rank_, .source = source, .destination = home(), .accumulates = true});
      return home();
    }
    Move move{.rank = rank_, .incoming = source, .source = sum};
    if (source.buffer != Buffer::message) {
      assembler_.add(
          {.rank = source.rank, .source = source, .outgoing = spare_message(rank_, source.count)});
      move.incoming = spare_message(source.rank, source.count);
    }
    const auto sent =
        std::find_if(destinations_.begin(), destinations_.end(),
                     [](const Slice& slice) { return slice.buffer == Buffer::message; });
    if (is_last && sent != destinations_.end() &&
        assembler_.can_join(rank_, *move.incoming, *sent)) {
      move.outgoing = *sent;
      destinations_.erase(sent);
    }
    if (!destinations_.empty() || !sum) move.destination = home();
    assembler_.add(move);
    return move.destination;
  }

  void deliver(const Slice& value, const Slice& destination) {
    if (is_local(destination)) {
      assembler_.add({.rank = rank_, .source = value, .destination = destination});
    } else if (destination.buffer == Buffer::message) {
      assembler_.add({.rank = rank_, .source = value, .outgoing = destination});
    } else {
      assembler_.add({.rank = rank_,
                      .source = value,
                      .outgoing = spare_message(destination.rank, value.count)});
      assembler_.add({.rank = destination.rank,
                      .incoming = spare_message(rank_, value.count),
                      .destination = destination});
    }
  }

  Assembler& assembler_;
  int64_t spare_channel_ = 0;  // carries what was one-sided
  int rank_ = 0;
  std::vector<Slice> sources_;
  std::vector<Slice> destinations_;
  std::optional<Slice> home_;  // where the task's value is kept
};

Protocol protocol_for(const Schedule& schedule) {
  for (const Protocol& protocol : kProtocols) {
    if (protocol.message_bytes == schedule.usage.message_bytes) return protocol;
  }
  return schedule.fifo_depth <= kProtocols[0].fifo_depth ? kProtocols[0] : kProtocols[1];
}

// The order of steps is known to work only while each is one message.
int64_t largest_uncut_call(const Program& program) {
  int most_chunks = 1;
  for (const Gpu& gpu : program.gpus) {
    for (const Block& block : gpu.blocks) {
      for (const Step& step : block.steps) {
        if (step.action.sends) most_chunks = std::max(most_chunks, step.count);
      }
    }
  }
  return most_chunks == 1 ? 0 : program.protocol.message_bytes / most_chunks * program.chunks;
}

}  // namespace

Program export_program(const Schedule& schedule) {
  const Goal& goal = schedule.goal;
  if (is_fused(goal.operation) || goal.operation == Operation::barrier) {
    fail("MSCCL XML cannot hold {}; JSON can", name_of(goal.operation));
  }
  Program program{.name = schedule.name,
                  .operation = goal.operation,
                  .protocol = protocol_for(schedule),
                  .chunks = most_blocks(goal) * goal.chunks_per_block,
                  .in_place = goal.in_place || schedule.usage.either_placement,
                  .out_of_place = !goal.in_place || schedule.usage.either_placement,
                  .min_bytes = schedule.usage.min_bytes};
  for (int rank = 0; rank < goal.ranks; ++rank) {
    program.gpus.push_back({chunk_count(schedule, rank, Buffer::input),
                            chunk_count(schedule, rank, Buffer::output),
                            chunk_count(schedule, rank, Buffer::scratch)});
  }

  const Graph graph(schedule);
  const std::vector<int> order = run_queues(graph, program.protocol.fifo_depth, kUnbounded).order;
  if (std::ssize(order) < graph.size()) {
    fail("the schedule needs deeper FIFOs than the {} messages of MSCCL's {} protocol",
         program.protocol.fifo_depth, program.protocol.name);
  }
  Assembler assembler(schedule, program);
  Lowering lowering(graph, assembler);
  for (const int node : order) lowering.lower(graph.task(node), graph.rank_of(node));

  program.max_bytes = largest_uncut_call(program);
  const int64_t stated = schedule.usage.max_bytes;
  if (stated > 0 && (program.max_bytes == 0 || stated < program.max_bytes)) {
    program.max_bytes = stated;
  }
  if (program.max_bytes > 0) program.min_bytes = std::min(program.min_bytes, program.max_bytes);
  return program;
}

}  // namespace plait::msccl
