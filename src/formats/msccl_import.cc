#include <algorithm>
#include <utility>

#include "formats/msccl.h"
#include "formats/reading.h"
#include "schedule/goal.h"
#include "schedule/limits.h"

namespace plait::msccl {
namespace {

// The loaders end a run of fused reductions once a thread block has had this many.
constexpr int kMostFusedSources = 16;

// A step that raises its thread block's flag, to the step's number.
struct Flag {
  int number;
  int tag;
  bool is_awaited = false;
};

// A step that does work, as the loader leaves it.
struct Instruction {
  const Step* step;
  int count;
  std::vector<const Step*> waits;  // the steps whose dependencies it waits for
};

bool fuses(const Step& earlier, const Step& later) {
  return earlier.action.accumulates && later.action.accumulates && !earlier.raises_flag &&
         later.awaited_block < 0 && earlier.destination == later.destination &&
         earlier.source.buffer == later.source.buffer;
}

class RankImport {
 public:
  RankImport(const Gpu& gpu, int rank, Schedule& schedule, SizeLimits& limits,
             std::vector<std::string>& warnings)
      : gpu_(gpu), rank_(rank), schedule_(schedule), limits_(limits), warnings_(warnings) {}

  void run() {
    allocate();
    std::vector<std::vector<Instruction>> loaded;
    for (const Block& block : gpu_.blocks) loaded.push_back(load(block));
    for (const std::vector<Instruction>& instructions : loaded) {
      for (const Instruction& instruction : instructions) {
        for (const Step* wait : instruction.waits) {
          if (Flag* flag = flag_awaited_by(*wait)) flag->is_awaited = true;
        }
      }
    }
    for (size_t block = 0; block < loaded.size(); ++block) translate(block, loaded[block]);
  }

 private:
  // Off the root, MSCCL has an output that no result needs. Here that is more scratch.
  void allocate() {
    const bool lacks_output = chunk_count(schedule_, rank_, Buffer::output) == 0;
    for (const Block& block : gpu_.blocks) {
      for (const Step& step : block.steps) {
        if (!lacks_output || step.destination.buffer != Buffer::output) continue;
        spare_chunks_ = chunk_count(schedule_, schedule_.goal.root, Buffer::output);
        if (!schedule_.usage.either_placement) continue;
        warn(step, "off the root, o is checked as apart from i, though in place they are one");
      }
    }
    const int chunks = gpu_.scratch_chunks + spare_chunks_;
    at_line(gpu_.line, [&] {
      limits_.add_chunks(chunks);
      limits_.add_queues(std::ssize(gpu_.blocks));
    });
    schedule_.ranks[rank_].scratch.resize(chunks);
    schedule_.ranks[rank_].queues.resize(gpu_.blocks.size());
  }

  // Folds each nop into the next real step, and numbers the steps as the runtimes do.
  std::vector<Instruction> load(const Block& block) {
    std::vector<Flag>& flags = flags_.emplace_back();
    std::vector<Instruction> instructions;
    std::vector<const Step*> waits;
    std::vector<bool> continues;
    int number = 0;
    int reductions = 0;
    for (const Step& step : block.steps) {
      if (step.awaited_block >= 0) waits.push_back(&step);
      if (step.is_nop()) {
        number += step.awaited_block >= 0 ? 1 : 0;
        continue;
      }
      const bool is_fused = !instructions.empty() && fuses(*instructions.back().step, step) &&
                            reductions != kMostFusedSources;
      reductions += step.action.accumulates ? 1 : 0;
      continues.push_back(is_fused);
      instructions.push_back({&step, step.count});
      if (!is_fused) {
        if (!waits.empty() && step.awaited_block < 0) {
          warn(step, "a step after a nop needs a dependency of its own, or the runtimes refuse it");
        }
        instructions.back().waits = std::exchange(waits, {});
      }
      if (step.raises_flag) flags.push_back({number, tags_++});
      ++number;
    }
    // Fused steps all run with the count of the last.
    for (size_t i = instructions.size(); i-- > 1;) {
      if (!continues[i] || instructions[i - 1].count == instructions[i].count) continue;
      instructions[i - 1].count = instructions[i].count;
      warn(*instructions[i - 1].step, "the runtimes fuse this step with the next, and use its cnt");
    }
    return instructions;
  }

  // A flag only rises, so a wait ends at the first flagged step with that number or a higher one.
  Flag* flag_awaited_by(const Step& step) {
    if (step.awaited_block >= std::ssize(flags_)) return nullptr;
    std::vector<Flag>& flags = flags_[step.awaited_block];
    const auto found = std::partition_point(flags.begin(), flags.end(), [&](const Flag& flag) {
      return flag.number < step.awaited_step;
    });
    return found == flags.end() ? nullptr : &*found;
  }

  void warn(const Step& step, std::string_view text) {
    const auto is_same = [&](const std::string& warning) { return warning.ends_with(text); };
    if (std::none_of(warnings_.begin(), warnings_.end(), is_same)) {
      warnings_.push_back(fmt::format("line {}: {}", step.line, text));
    }
  }

  Slice slice_at(const Address& address, int count) const {
    Slice slice{rank_, address.buffer, address.offset, count};
    if (spare_chunks_ == 0 || slice.index < 0 || slice.index > kMaxChunks) return slice;
    if (slice.buffer == Buffer::output) {
      return {rank_, Buffer::scratch, gpu_.scratch_chunks + slice.index, count};
    }
    // What is past the file's scratch must stay out of bounds.
    if (slice.buffer == Buffer::scratch && count > gpu_.scratch_chunks - slice.index) {
      slice.index += spare_chunks_;
    }
    return slice;
  }

  Task work_of(const Block& block, const Step& step, int count) const {
    Task task;
    const Action& action = step.action;
    task.sources.reserve(action.receives && action.reads ? 2 : 1);
    if (action.receives) task.sources.push_back(message(block.receive_peer, count, block.channel));
    if (action.accumulates) task.sources.push_back(slice_at(step.destination, count));
    if (action.reads) task.sources.push_back(slice_at(step.source, count));
    if (action.writes) task.destinations.push_back(slice_at(step.destination, count));
    if (action.sends) task.destinations.push_back(message(block.send_peer, count, block.channel));
    task.kind = task.sources.size() > 1 ? TaskKind::reduce : TaskKind::copy;
    return task;
  }

  void translate(size_t block, const std::vector<Instruction>& instructions) {
    std::vector<Task>& tasks = schedule_.ranks[rank_].queues[block].tasks;
    tasks.reserve(instructions.size());
    const auto add = [&](const Step& step, Task task) {
      task.line = step.line;
      task.label = step.label;
      at_line(step.line, [&] { limits_.add_task(task); });
      tasks.push_back(std::move(task));
    };
    auto flag = flags_[block].begin();
    for (const auto& [step, count, waits] : instructions) {
      for (const Step* wait : waits) {
        const Flag* awaited = flag_awaited_by(*wait);
        if (!awaited) {
          warn(*wait, "depid and deps name no step with hasdep=\"1\", nor one before such");
        }
        add(*wait, {.kind = TaskKind::wait, .peer = rank_, .tag = awaited ? awaited->tag : tags_});
      }
      // A step of no chunks moves no message.
      if (count != 0) add(*step, work_of(gpu_.blocks[block], *step, count));
      if (!step->raises_flag) continue;
      if (flag->is_awaited) add(*step, {.kind = TaskKind::signal, .tag = flag->tag});
      ++flag;
    }
  }

  const Gpu& gpu_;
  int rank_;
  Schedule& schedule_;
  SizeLimits& limits_;
  std::vector<std::string>& warnings_;
  std::vector<std::vector<Flag>> flags_;  // by thread block
  int tags_ = 0;
  int spare_chunks_ = 0;
};

}  // namespace

ScheduleFile import_program(Program program, const ReadOptions& options) {
  Goal goal{.ranks = static_cast<int>(program.gpus.size()),
            .chunks_per_block = program.chunks,
            .in_place = !program.out_of_place,
            .uniform = true};
  SizeLimits limits = at_line(program.line, [&] {
    if (program.operation != Operation::custom) restate(goal, program.operation, options);
    apply_options(goal, options);
    return SizeLimits(goal);
  });
  Schedule schedule(std::move(goal), program.name);
  schedule.fifo_depth = program.protocol.fifo_depth;
  schedule.usage = {.either_placement = program.in_place && program.out_of_place,
                    .message_bytes = program.protocol.message_bytes,
                    .min_bytes = program.min_bytes,
                    .max_bytes = program.max_bytes};
  for (int rank = 0; rank < schedule.goal.ranks; ++rank) {
    RankImport(program.gpus[rank], rank, schedule, limits, program.warnings).run();
  }
  warn_of_limits(program);
  return {std::move(schedule), std::move(program.warnings)};
}

}  // namespace plait::msccl
