#include "schedule/goal.h"

#include <map>

#include "core/fail.h"
#include "schedule/limits.h"

namespace plait {
namespace {

using enum Operation;

// Keeps every chunk index and extent symbol well inside an int.
constexpr int64_t kMaxExtents = 1 << 30;

}  // namespace

bool scatters(Operation operation) {
  return operation == reduce_scatter || operation == scatter || operation == linear_reduce_scatter;
}

bool gathers(Operation operation) {
  return operation == all_gather || operation == gather || operation == all_gather_linear;
}

bool is_expert_layer(Operation operation) {
  return operation == dispatch_linear || operation == linear_combine;
}

bool has_teams(Operation operation) {
  return operation == all_gather_linear_reduce_scatter || is_expert_layer(operation);
}

void check_goal(const Goal& goal) {
  if (static_cast<int>(goal.operation) >= kOperationCount) {
    fail("schedule: there is no operation {}", static_cast<int>(goal.operation));
  }
  const std::string_view name = name_of(goal.operation);
  if (goal.ranks < 1 || goal.ranks > kMaxRanks) {
    fail("{}: a schedule has 1 to {} ranks, not {}", name, kMaxRanks, goal.ranks);
  }
  if (goal.root < 0 || goal.root >= goal.ranks) {
    fail("{}: root {} is not one of {} ranks", name, goal.root, goal.ranks);
  }
  if (!goal.hosts.empty() && std::ssize(goal.hosts) != goal.ranks) {
    fail("{}: hosts lists {} ranks, not {}", name, goal.hosts.size(), goal.ranks);
  }
  if (goal.team < 1 || goal.ranks % goal.team != 0) {
    fail("{}: teams of {} do not divide {} ranks", name, goal.team, goal.ranks);
  }
  const int64_t most_chunks = kMaxExtents / block_symbol_count(goal);
  if (goal.chunks_per_block < 1 || goal.chunks_per_block > most_chunks) {
    fail("{}: a block has 1 to {} chunks, not {}", name, most_chunks, goal.chunks_per_block);
  }
  if (is_fused(goal.operation) && (goal.in_place || goal.uniform)) {
    fail("{}: input and output rows differ, so it is neither in place nor uniform", name);
  }
  if (goal.operation == all_to_all && goal.in_place && !goal.uniform) {
    fail("all_to_all: in place, blocks change places, so the goal must be uniform");
  }
}

void spread_over_hosts(Goal& goal, int hosts) {
  if (hosts < 1 || hosts > goal.ranks) fail("{} ranks cannot fill {} hosts", goal.ranks, hosts);
  goal.hosts.resize(goal.ranks);
  for (int rank = 0; rank < goal.ranks; ++rank) goal.hosts[rank] = rank * hosts / goal.ranks;
}

std::vector<std::vector<int>> ranks_by_host(const Goal& goal) {
  std::vector<std::vector<int>> hosts;
  std::map<int, size_t> positions;
  for (int rank = 0; rank < goal.ranks; ++rank) {
    const auto [position, is_new] = positions.try_emplace(host_of(goal, rank), hosts.size());
    if (is_new) hosts.emplace_back();
    hosts[position->second].push_back(rank);
  }
  return hosts;
}

std::vector<int> number_hosts(const Goal& goal) {
  std::vector<int> numbers(goal.ranks);
  int number = 0;
  for (const std::vector<int>& ranks : ranks_by_host(goal)) {
    for (const int rank : ranks) numbers[rank] = number;
    ++number;
  }
  return numbers;
}

GridPlace place_of(const Goal& goal, int rank) {
  const int teams = goal.ranks / goal.team;
  if (goal.gather_inner) return {rank % goal.team, rank / goal.team};
  return {rank / teams, rank % teams};
}

int rank_at(const Goal& goal, GridPlace place) {
  return goal.gather_inner ? place.reduce * goal.team + place.gather
                           : place.gather * (goal.ranks / goal.team) + place.reduce;
}

int block_count(const Goal& goal, int rank, Buffer buffer) {
  const Operation operation = goal.operation;
  const bool is_input = buffer == Buffer::input;
  if (is_rooted(operation) && rank != goal.root) {
    const bool root_supplies = operation == broadcast || operation == scatter;
    if (is_input == root_supplies && !goal.in_place) return 0;
  }
  if (scatters(operation)) return is_input ? goal.ranks : 1;
  if (gathers(operation)) return is_input ? 1 : goal.ranks;
  switch (operation) {
    case barrier:
      return 0;
    case all_to_all:
      return goal.ranks;
    case all_gather_linear_reduce_scatter:
      return is_input ? goal.ranks / goal.team : goal.team;
    case dispatch_linear:
      return is_input ? goal.ranks / goal.team : goal.ranks;
    case linear_combine:
      return is_input ? goal.ranks : goal.ranks / goal.team;
    default:
      return 1;
  }
}

int most_blocks(const Goal& goal) {
  return std::max(block_count(goal, goal.root, Buffer::input),
                  block_count(goal, goal.root, Buffer::output));
}

int block_symbol(const Goal& goal, int rank, Buffer buffer, int block) {
  const bool is_input = buffer == Buffer::input;
  if (scatters(goal.operation)) return is_input ? block : rank;
  if (gathers(goal.operation)) return is_input ? rank : block;
  switch (goal.operation) {
    case all_to_all:
      return is_input ? rank * goal.ranks + block : block * goal.ranks + rank;
    case all_gather_linear_reduce_scatter: {
      const GridPlace place = place_of(goal, rank);
      const int teams = goal.ranks / goal.team;
      return is_input ? place.gather * teams + block : block * teams + place.reduce;
    }
    case dispatch_linear:
    case linear_combine: {
      const int teams = goal.ranks / goal.team;
      const bool in_source_order = is_input == (goal.operation == dispatch_linear);
      return in_source_order ? rank * teams + block : block * teams + rank / goal.team;
    }
    default:
      return 0;
  }
}

int block_symbol_count(const Goal& goal) {
  if (scatters(goal.operation) || gathers(goal.operation)) return goal.ranks;
  switch (goal.operation) {
    case all_to_all:
      return goal.ranks * goal.ranks;
    case all_gather_linear_reduce_scatter:
      return goal.ranks;
    case dispatch_linear:
    case linear_combine:
      return goal.ranks * (goal.ranks / goal.team);
    default:
      return 1;
  }
}

int extent_count(const Goal& goal) {
  return goal.uniform ? 1 : block_symbol_count(goal) * goal.chunks_per_block;
}

int chunk_count(const Schedule& schedule, int rank, Buffer buffer) {
  if (buffer == Buffer::scratch) return static_cast<int>(schedule.ranks[rank].scratch.size());
  return block_count(schedule.goal, rank, buffer) * schedule.goal.chunks_per_block;
}

ChunkType chunk_type(const Schedule& schedule, int rank, Buffer buffer, int index) {
  const Goal& goal = schedule.goal;
  if (goal.uniform) return {};
  if (buffer == Buffer::scratch) return schedule.ranks[rank].scratch[index];
  const int per_block = goal.chunks_per_block;
  return {buffer == Buffer::input ? Format::input : output_format(goal),
          block_symbol(goal, rank, buffer, index / per_block) * per_block + index % per_block};
}

Format partial_format(const Goal& goal) { return goal.uniform ? Format::input : Format::partial; }

Format output_format(const Goal& goal) {
  const bool computes = is_reduction(goal.operation) || is_fused(goal.operation);
  return computes && !goal.uniform ? Format::output : Format::input;
}

Format message_format(const Goal& goal, bool after_epilogue) {
  return after_epilogue ? output_format(goal) : partial_format(goal);
}

int input_width_symbol(const Goal& goal, int rank) {
  switch (goal.operation) {
    case linear_all_reduce:
    case linear_reduce_scatter:
    case linear_combine:
      return rank;
    case all_gather_linear_reduce_scatter:
      return place_of(goal, rank).reduce;
    default:
      return 0;
  }
}

int in_place_shift(const Goal& goal, int rank) {
  const int own_block = rank * goal.chunks_per_block;
  if (scatters(goal.operation)) return -own_block;
  return gathers(goal.operation) ? own_block : 0;
}

}  // namespace plait
