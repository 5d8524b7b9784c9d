#pragma once

#include <vector>

#include "plait/schedule.h"

// The geometry of each operation: which blocks a rank holds, and which of them have equal rows.

namespace plait {

// Whether a rank's output is one block of P in the input; whether its input is one of the output's.
bool scatters(Operation operation);
bool gathers(Operation operation);
bool is_expert_layer(Operation operation);
// Whether Goal::team has a meaning.
bool has_teams(Operation operation);

// Throws if the goal makes no sense.
void check_goal(const Goal& goal);

inline int host_of(const Goal& goal, int rank) { return goal.hosts.empty() ? 0 : goal.hosts[rank]; }

// Gives each of so many hosts a run of ranks, as evenly as can be. Throws if one would be empty.
void spread_over_hosts(Goal& goal, int hosts);

// The ranks of each host in rank order, and the hosts by their lowest rank: the canonical order.
std::vector<std::vector<int>> ranks_by_host(const Goal& goal);
// Each rank's host, as its place in that order.
std::vector<int> number_hosts(const Goal& goal);

// A place on the grid of all_gather_linear_reduce_scatter.
struct GridPlace {
  int gather = 0;  // below goal.team
  int reduce = 0;  // below goal.ranks / goal.team
};
GridPlace place_of(const Goal& goal, int rank);
int rank_at(const Goal& goal, GridPlace place);

// The blocks in a rank's input or output. Off the root, a rooted operation lacks one of the two,
// unless it runs in place and that one holds the other.
int block_count(const Goal& goal, int rank, Buffer buffer);
// The blocks in the larger of the root's input and output.
int most_blocks(const Goal& goal);

// A symbol for the rows in one of those blocks. Blocks with one symbol are equally long.
//
//   one block                          0
//   a block per rank                   that rank
//   all_to_all                         source * ranks + destination
//   grid                               gather coordinate * (ranks / team) + part of the result
//   dispatch_linear, linear_combine    source * (ranks / team) + team of experts
int block_symbol(const Goal& goal, int rank, Buffer buffer, int block);
int block_symbol_count(const Goal& goal);

// Chunk j of a block has extent block_symbol * chunks_per_block + j, or 0 in a uniform goal.
int extent_count(const Goal& goal);

// The chunks in any buffer but `message`, and the type of one, which must be in range.
int chunk_count(const Schedule& schedule, int rank, Buffer buffer);
ChunkType chunk_type(const Schedule& schedule, int rank, Buffer buffer, int index);

// The format that holds a value before and after the epilogue.
Format partial_format(const Goal& goal);
Format output_format(const Goal& goal);
// That of a reduce's or a matmul's result, if all its destinations are messages.
Format message_format(const Goal& goal, bool after_epilogue);

// Ranks with one symbol have input rows of one width. A layer that is cut along K has several.
int input_width_symbol(const Goal& goal, int rank);

// In place, input chunk i of this rank is the same memory as its output chunk i + shift.
int in_place_shift(const Goal& goal, int rank);

}  // namespace plait
