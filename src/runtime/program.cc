#include "runtime/program.h"

#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.h"
#include "runtime/remote.h"
#include "runtime/rounds.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using Chunk = Program::Chunk;
using Step = Program::Step;

// Gives every rank's scratch chunks and messages their slots.
class Slots {
 public:
  explicit Slots(const Schedule& schedule)
      : schedule_(schedule), used_(schedule.goal.ranks), scratch_(schedule.goal.ranks) {
    for (int rank = 0; rank < schedule.goal.ranks; ++rank) {
      for (int i = 0; i < chunk_count(schedule, rank, Buffer::scratch); ++i) {
        scratch_[rank].push_back({add(rank, chunk_type(schedule, rank, Buffer::scratch, i)).index});
      }
    }
  }

  Chunk add(int rank, ChunkType type) {
    return {rank, Buffer::scratch, type, used_[rank][static_cast<size_t>(type.format)]++};
  }

  std::vector<Chunk> chunks_of(const Slice& slice) const {
    std::vector<Chunk> chunks;
    for (int i = slice.index; i < slice.index + slice.count; ++i) {
      chunks.push_back({slice.rank, slice.buffer,
                        chunk_type(schedule_, slice.rank, slice.buffer, i),
                        slice.buffer == Buffer::scratch ? scratch_[slice.rank][i].slot : i});
    }
    return chunks;
  }

  void note_write(const Slice& slice) {
    if (slice.buffer != Buffer::scratch) return;
    for (int i = 0; i < slice.count; ++i) ++scratch_[slice.rank][slice.index + i].writes;
  }

  // Scratch that is written once keeps its value to the end of the round, so it can be the message.
  bool can_be_sent_in_place(const Task& task, int rank) const {
    const Slice& source = task.sources.front();
    if (task.kind != TaskKind::copy || source.buffer != Buffer::scratch || source.rank != rank) {
      return false;
    }
    const auto first = scratch_[rank].begin() + source.index;
    return std::all_of(first, first + source.count,
                       [](Scratch chunk) { return chunk.writes == 1; });
  }

  std::array<int, kFormatCount> most_used() const {
    std::array<int, kFormatCount> most{};
    for (const auto& used : used_) {
      for (int format = 0; format < kFormatCount; ++format) {
        most[format] = std::max(most[format], used[format]);
      }
    }
    return most;
  }

 private:
  struct Scratch {
    int slot = 0;
    int writes = 0;
  };

  const Schedule& schedule_;
  std::vector<std::array<int, kFormatCount>> used_;
  std::vector<std::vector<Scratch>> scratch_;
};

// One end of a message, on this rank.
struct End {
  std::vector<Chunk> chunks;  // empty if it is sent in place
  std::vector<Step> steps;    // before the task that receives, or after the one that sends
  bool has_landing = false;
};

class Compiler {
 public:
  Compiler(const ProvedSchedule& proof, Program& program, bool lends_arrays)
      : schedule_(proof.schedule()),
        program_(program),
        slots_(schedule_),
        lends_arrays_(lends_arrays) {
    for (int rank = 0; rank < schedule_.goal.ranks; ++rank) survey(rank);
    for (const Message& message : proof.messages()) route(message);
    program.slots = slots_.most_used();
    const std::vector<Queue>& queues = schedule_.ranks[program.rank].queues;
    for (int queue = 0; queue < std::ssize(queues); ++queue) {
      program.queues.emplace_back();
      seen_ = {program.rank};
      for (int step = 0; step < std::ssize(queues[queue].tasks); ++step) {
        compile(queues[queue].tasks[step], queue, step);
      }
    }
    // A transfer between hosts needs its slots to stay side by side.
    if (ranks_by_host(schedule_.goal).size() > 1) trades_ = {};
    const std::map<Slot, Slot> partners = trades_.partners();
    program.has_trades = !partners.empty();
    for (Chunk& chunk : program.chunks) {
      if (chunk.buffer != Buffer::scratch) continue;
      const auto partner = partners.find(chunk.slot());
      chunk.traded = partner != partners.end() ? partner->second : chunk.slot();
      chunk.is_one_way = partner == partners.end() && trades_.has_one_reader(chunk.slot());
    }
  }

 private:
  void survey(int rank) {
    const std::vector<Queue>& queues = schedule_.ranks[rank].queues;
    if (queues.size() > kMaxQueuesOfRank) {
      fail("run: rank {} has {} queues, and {} can be run", rank, queues.size(), kMaxQueuesOfRank);
    }
    for (int queue = 0; queue < std::ssize(queues); ++queue) {
      const std::vector<Task>& tasks = queues[queue].tasks;
      if (tasks.size() >> Rounds::kStepBits != 0) {
        fail("run: a queue of rank {} has {} tasks, and {} can be run", rank, tasks.size(),
             (1 << Rounds::kStepBits) - 1);
      }
      for (int step = 0; step < std::ssize(tasks); ++step) {
        const Task& task = tasks[step];
        if (task.kind == TaskKind::signal) signals_[{rank, task.tag}] = {rank, queue, step};
        for (const auto* slices : {&task.sources, &task.destinations}) {
          for (const Slice& slice : *slices) {
            program_.touches_peer_outputs |= slice.buffer == Buffer::output && slice.rank != rank;
            if (slice.buffer != Buffer::scratch || slice.rank == rank) continue;
            for (const Chunk& chunk : slots_.chunks_of(slice)) {
              trades_.note_use(chunk.slot(), rank, slices == &task.destinations);
            }
          }
        }
        for (const Slice& destination : task.destinations) {
          slots_.note_write(destination);
          if (destination.buffer != Buffer::output || destination.rank != program_.rank) continue;
          for (int i = 0; i < destination.count; ++i) ++output_writes_[destination.index + i];
        }
      }
    }
  }

  static Step await(const TaskId& id) {
    return {.kind = Step::await_flag, .peer = id.rank, .queue = id.queue, .index = id.step + 1};
  }

  std::vector<Chunk> new_slots(int rank, const Message& message) {
    std::vector<Chunk> chunks;
    chunks.reserve(message.chunks.size());
    for (const ChunkType type : message.chunks) chunks.push_back(slots_.add(rank, type));
    return chunks;
  }

  // A layer's arrays may be strided, a custom schedule may write its input and read its output, and
  // a round's parts of several chunks lie apart.
  bool can_lend(const Task& task, const Slice& slice, Buffer buffer) const {
    const Goal& goal = schedule_.goal;
    return lends_arrays_ && !is_fused(goal.operation) && goal.operation != Operation::custom &&
           !goal.shared_arrays && task.kind == TaskKind::copy && task.destinations.size() == 1 &&
           slice.buffer == buffer && slice.count == 1;
  }

  const Task& task_at(const TaskId& id) const {
    return schedule_.ranks[id.rank].queues[id.queue].tasks[id.step];
  }

  // A receive begins before its task's turn, which does no harm where no other task writes.
  bool offer_landing(const Task& task, Program::Transfer& receive) {
    const Slice& slice = task.destinations.front();
    if (!can_lend(task, slice, Buffer::output) || output_writes_[slice.index] != 1) return false;
    receive.landing = static_cast<int>(program_.chunks.size());
    program_.chunks.push_back(slots_.chunks_of(slice).front());
    return true;
  }

  void route(const Message& message) {
    const auto [from, to] = std::pair(message.sender, message.receiver);
    const Task& task = task_at(from);
    const bool goes_afar = host_of(schedule_.goal, from.rank) != host_of(schedule_.goal, to.rank);
    const bool is_lent = goes_afar && can_lend(task, task.sources.front(), Buffer::input);
    has_lent_ |= is_lent && from.rank == program_.rank;
    const bool in_place = is_lent || slots_.can_be_sent_in_place(task, from.rank);
    const auto sent =
        in_place ? slots_.chunks_of(task.sources.front()) : new_slots(from.rank, message);
    End sender{in_place ? std::vector<Chunk>() : sent,
               {{.kind = Step::raise, .index = from.step + 1}}};
    End receiver{sent, {await(from)}};
    for (const Chunk& chunk : sent) trades_.note_use(chunk.slot(), to.rank, false);
    if (goes_afar) {
      sender.steps.clear();
      receiver = {new_slots(to.rank, message), {}};
      for (size_t first = 0, end = 1; first < sent.size(); ++end) {
        if (end < sent.size() && sent[end].type.format == sent[first].type.format &&
            sent[end].index == sent[end - 1].index + 1) {
          continue;
        }
        const int tag = kFirstMessageTag + tags_used_[{from.rank, to.rank}]++;
        const int count = static_cast<int>(end - std::exchange(first, end));
        if (from.rank == program_.rank) {
          sender.steps.push_back(add_transfer(Step::send, {to.rank, tag, 0, count}, sent[end - 1]));
        } else if (to.rank == program_.rank) {
          receiver.steps.push_back(
              add_transfer(Step::await_recv, {from.rank, tag, 0, count}, receiver.chunks[end - 1]));
          receiver.has_landing = offer_landing(task_at(to), program_.receives.back());
        }
      }
    }
    if (from.rank == program_.rank) sent_[{from.queue, from.step, message.sender_operand}] = sender;
    if (to.rank == program_.rank) {
      received_[{to.queue, to.step, message.receiver_operand}] = receiver;
    }
  }

  Step add_transfer(Step::Kind kind, Program::Transfer transfer, const Chunk& last) {
    auto& transfers = kind == Step::send ? program_.sends : program_.receives;
    transfer.last_chunk = static_cast<int>(program_.chunks.size());
    program_.chunks.push_back(last);
    transfers.push_back(transfer);
    return {.kind = kind, .peer = transfer.peer, .index = static_cast<int>(transfers.size() - 1)};
  }

  void emit(const Step& step) {
    if (step.kind == Step::await_flag) seen_.insert(step.peer);
    program_.queues.back().push_back(step);
  }

  void compile(const Task& task, int queue, int step) {
    if (task.kind == TaskKind::signal) return emit({.kind = Step::raise, .index = step + 1});
    if (task.kind == TaskKind::wait) return emit(await(signals_.at({task.peer, task.tag})));
    std::vector<std::vector<Chunk>> sources;
    std::vector<std::vector<Chunk>> destinations;
    std::vector<Step> sequel;
    Step::Kind kind = task.kind == TaskKind::copy ? Step::copy : Step::reduce;
    for (int i = 0; i < std::ssize(task.sources); ++i) {
      const bool is_message = task.sources[i].buffer == Buffer::message;
      const End end =
          is_message ? received_.at({queue, step, i}) : End{slots_.chunks_of(task.sources[i])};
      for (const Step& wait : end.steps) emit(wait);
      sources.push_back(end.chunks);
      if (end.has_landing) kind = Step::unload;
    }
    for (int i = 0; i < std::ssize(task.destinations); ++i) {
      const Slice& slice = task.destinations[i];
      const End end = slice.buffer == Buffer::message ? sent_.at({queue, step, i})
                                                      : End{slots_.chunks_of(slice)};
      sequel.insert(sequel.end(), end.steps.begin(), end.steps.end());
      if (!end.chunks.empty()) destinations.push_back(end.chunks);
    }
    if (task.kind == TaskKind::matmul) {
      emit_work(Step::matmul, task.epilogue, joined(sources), joined(destinations));
    } else if (!destinations.empty()) {
      for (size_t i = 0; i < sources.front().size(); ++i) {
        emit_work(kind, task.epilogue, column(sources, i), column(destinations, i));
      }
    }
    for (const Step& announcement : sequel) emit(announcement);
  }

  static std::vector<Chunk> joined(const std::vector<std::vector<Chunk>>& operands) {
    std::vector<Chunk> chunks;
    for (const auto& operand : operands) {
      chunks.insert(chunks.end(), operand.begin(), operand.end());
    }
    return chunks;
  }

  static std::vector<Chunk> column(const std::vector<std::vector<Chunk>>& operands, size_t i) {
    std::vector<Chunk> chunks;
    chunks.reserve(operands.size());
    for (const auto& operand : operands) chunks.push_back(operand[i]);
    return chunks;
  }

  void emit_work(Step::Kind kind, bool epilogue, const std::vector<Chunk>& sources,
                 const std::vector<Chunk>& destinations) {
    // The proof has a send read its source at once, and the output may lie over the input. This
    // wait always ends, since a peer begins its receives whatever its queues wait for.
    const auto is_array = [](const Chunk& chunk) { return chunk.buffer != Buffer::scratch; };
    if (has_lent_ && std::any_of(destinations.begin(), destinations.end(), is_array)) {
      emit({.kind = Step::await_sends});
    }
    const int first = static_cast<int>(program_.chunks.size());
    for (const Chunk& chunk : joined({sources, destinations})) {
      if (seen_.insert(chunk.rank).second) emit({.kind = Step::await_arrival, .peer = chunk.rank});
      program_.chunks.push_back(chunk);
    }
    emit({.kind = kind,
          .epilogue = epilogue,
          .index = first,
          .sources = static_cast<int>(sources.size()),
          .destinations = static_cast<int>(destinations.size())});
  }

  const Schedule& schedule_;
  Program& program_;
  Slots slots_;
  bool lends_arrays_;
  bool has_lent_ = false;
  Trades trades_;
  std::map<std::pair<int, int>, TaskId> signals_;  // by rank and tag
  std::map<std::pair<int, int>, int> tags_used_;   // by sender and receiver
  std::map<int, int> output_writes_;               // by this rank's chunk
  // By this rank's queue, step and operand.
  std::map<std::tuple<int, int, int>, End> sent_;
  std::map<std::tuple<int, int, int>, End> received_;
  std::set<int> seen_;  // the ranks whose header the current queue has checked
};

}  // namespace

Program::Program(const ProvedSchedule& proof, int rank, bool lends_arrays)
    : goal(proof.schedule().goal), rank(rank) {
  const Compiler compiler(proof, *this, lends_arrays);
}

}  // namespace plait
