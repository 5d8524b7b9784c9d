#include "formats/msccl_assembler.h"

#include <algorithm>

#include "schedule/goal.h"

namespace plait::msccl {
namespace {

Address address_of(const std::optional<Slice>& slice, const std::optional<Slice>& otherwise) {
  const Slice& used = slice ? *slice : otherwise.value();
  return {used.buffer, used.index};
}

}  // namespace

Assembler::Assembler(const Schedule& schedule, Program& program)
    : schedule_(schedule),
      program_(program),
      histories_(program.gpus.size()),
      awaited_(program.gpus.size()),
      last_block_(program.gpus.size()) {}

int Assembler::owner(int rank, const std::optional<Slice>& end, int Block::*peer) const {
  const std::vector<Block>& blocks = program_.gpus[rank].blocks;
  for (int i = 0; end && i < std::ssize(blocks); ++i) {
    if (blocks[i].*peer == end->rank && blocks[i].channel == end->index) return i;
  }
  return -1;
}

bool Assembler::can_join(int rank, const Slice& incoming, const Slice& outgoing) const {
  const std::vector<Block>& blocks = program_.gpus[rank].blocks;
  const int receiver = owner(rank, incoming, &Block::receive_peer);
  const int sender = owner(rank, outgoing, &Block::send_peer);
  if (incoming.index != outgoing.index) return false;
  if (receiver == sender) return true;
  if (receiver >= 0) return sender < 0 && blocks[receiver].send_peer < 0;
  return blocks[sender].receive_peer < 0;
}

int Assembler::choose_block(const Move& move) {
  std::vector<Block>& blocks = program_.gpus[move.rank].blocks;
  int chosen = std::max(owner(move.rank, move.incoming, &Block::receive_peer),
                        owner(move.rank, move.outgoing, &Block::send_peer));
  const std::optional<Slice>& end = move.incoming ? move.incoming : move.outgoing;
  if (!end) chosen = last_block_[move.rank];
  if (chosen < 0) {
    const auto has_room = [&](const Block& block) {
      const bool is_unused = block.receive_peer < 0 && block.send_peer < 0;
      return is_unused ||
             (block.channel == end->index && (!move.incoming || block.receive_peer < 0) &&
              (!move.outgoing || block.send_peer < 0));
    };
    chosen =
        static_cast<int>(std::find_if(blocks.begin(), blocks.end(), has_room) - blocks.begin());
  }
  if (chosen == std::ssize(blocks)) {
    blocks.emplace_back();
    awaited_[move.rank].emplace_back();
  }
  if (end) blocks[chosen].channel = end->index;
  if (move.incoming) blocks[chosen].receive_peer = move.incoming->rank;
  if (move.outgoing) blocks[chosen].send_peer = move.outgoing->rank;
  return last_block_[move.rank] = chosen;
}

// Dependencies that hold in place hold out of place too.
int Assembler::cell_of(const Slice& slice) const {
  if (slice.buffer == Buffer::scratch) return 2 * program_.chunks + slice.index;
  const int shift =
      program_.in_place ? in_place_shift(schedule_.goal, slice.rank) : program_.chunks;
  return slice.index + std::max(slice.buffer == Buffer::input ? shift : -shift, 0);
}

bool Assembler::aliases(const Slice& a, const Slice& b) const {
  return a.buffer != Buffer::message && a.rank == b.rank && cell_of(a) == cell_of(b);
}

Slice Assembler::add_scratch(int rank, int count) {
  int& used = program_.gpus[rank].scratch_chunks;
  used += count;
  return {rank, Buffer::scratch, used - count, count};
}

Assembler::History& Assembler::history(const Slice& slice, int chunk) {
  std::vector<History>& cells = histories_[slice.rank];
  const size_t cell = cell_of(slice) + chunk;
  if (cell >= cells.size()) cells.resize(cell + 1);
  return cells[cell];
}

// The last step of each thread block that must end before this move.
std::vector<int> Assembler::find_needs(const Move& move) {
  std::vector<int> needs(program_.gpus[move.rank].blocks.size(), -1);
  const auto need = [&](const Place& place) {
    if (place.block >= 0) needs[place.block] = std::max(needs[place.block], place.step);
  };
  for (int i = 0; move.source && i < move.source->count; ++i) need(history(*move.source, i).write);
  for (int i = 0; move.destination && i < move.destination->count; ++i) {
    const History& past = history(*move.destination, i);
    need(past.write);
    for (const Place& read : past.reads) need(read);
  }
  return needs;
}

void Assembler::add(const Move& move) {
  const int chosen = choose_block(move);
  std::vector<Block>& blocks = program_.gpus[move.rank].blocks;
  std::vector<Step>& steps = blocks[chosen].steps;
  const int count = (move.source ? move.source : move.destination).value().count;
  // A raised flag keeps the runtimes from fusing reductions of unequal counts.
  if (move.accumulates && !steps.empty() && steps.back().action.accumulates &&
      steps.back().count != count) {
    steps.back().raises_flag = true;
  }

  // A step holds one dependency. Any others go in nops before it.
  const std::vector<int> needs = find_needs(move);
  std::vector<int>& awaited = awaited_[move.rank][chosen];
  awaited.resize(blocks.size(), -1);
  Step step;
  for (int block = 0; block < std::ssize(blocks); ++block) {
    if (block == chosen || needs[block] <= awaited[block]) continue;
    if (step.awaited_block >= 0) steps.push_back(step);
    step.awaited_block = block;
    step.awaited_step = awaited[block] = needs[block];
    blocks[block].steps[needs[block]].raises_flag = true;
  }
  step.action = {move.incoming.has_value(), move.source.has_value(), move.accumulates,
                 move.destination.has_value(), move.outgoing.has_value()};
  step.source = address_of(move.source, move.destination);
  step.destination = address_of(move.destination, move.source);
  step.count = count;

  const Place place{chosen, static_cast<int>(steps.size())};
  steps.push_back(step);
  for (int i = 0; i < count; ++i) {
    if (move.source) history(*move.source, i).reads.push_back(place);
    if (move.destination) history(*move.destination, i) = {.write = place};
  }
}

}  // namespace plait::msccl
