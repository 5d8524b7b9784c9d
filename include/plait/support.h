#pragma once

#include <string>

#include "plait/dtype.h"
#include "plait/operation.h"

namespace plait {

enum class Engine : uint8_t { shared_memory, mpi, cuda };
enum class Mode : uint8_t { call, plan };

// An operation on a group, with all that decides whether Plait has it.
struct Request {
  Operation operation = Operation::all_reduce;
  DType dtype = DType::float32;
  DType out_dtype = DType::float32;
  ReduceOp op = ReduceOp::sum;
  Engine engine = Engine::shared_memory;
  Mode mode = Mode::call;
};

bool is_supported(const Request& request);

// Throws unless it is supported, and lists what would work.
void check_supported(const Request& request);

// The table that those two read, in Markdown.
std::string support_table();

}  // namespace plait
