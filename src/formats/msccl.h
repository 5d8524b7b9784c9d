#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "plait/formats.h"

// An MSCCL file as it is written, between its text and a schedule.

namespace plait::msccl {

struct Protocol {
  std::string_view name;
  int fifo_depth;
  int64_t message_bytes;  // NVIDIA's default
};
inline constexpr std::array<Protocol, 3> kProtocols{
    {{"Simple", 2, 2 << 20}, {"LL", 8, 32 << 10}, {"LL128", 8, 576000}}};

// What a type of step does. Its value is the sum of all that it takes.
struct Action {
  bool operator==(const Action&) const = default;

  bool receives = false;
  bool reads = false;        // its source
  bool accumulates = false;  // reads its destination
  bool writes = false;
  bool sends = false;
};

struct Address {
  bool operator==(const Address&) const = default;

  Buffer buffer = Buffer::input;
  int offset = -1;
};

struct Step {
  bool is_nop() const { return action == Action{}; }

  Action action;
  Address source;
  Address destination;
  int count = 0;
  int awaited_block = -1;  // depid
  int awaited_step = -1;   // deps
  bool raises_flag = false;
  int label = 0;  // s
  int line = 0;
};

struct Block {
  int send_peer = -1;
  int receive_peer = -1;
  int channel = 0;
  std::vector<Step> steps;
};

struct Gpu {
  int input_chunks = 0;
  int output_chunks = 0;
  int scratch_chunks = 0;
  int line = 0;
  std::vector<Block> blocks;
};

struct Program {
  std::string name;
  Operation operation = Operation::custom;
  Protocol protocol = kProtocols[0];
  int chunks = 1;  // in the larger of input and output
  bool in_place = false;
  bool out_of_place = false;
  int64_t min_bytes = 0;
  int64_t max_bytes = 0;  // included; 0 is no bound
  int line = 0;
  std::vector<Gpu> gpus;
  std::vector<std::string> warnings;
};

Program parse_xml(std::string_view text);
std::string print_xml(const Program& program);

ScheduleFile import_program(Program program, const ReadOptions& options);
// The schedule must be sound.
Program export_program(const Schedule& schedule);

// Adds a warning for each limit of a runtime that the program passes.
void warn_of_limits(Program& program);

}  // namespace plait::msccl
