#pragma once

#include <memory>

#include "runtime/members.h"
#include "runtime/remote.h"

namespace plait {

// One end of a one-way stream of bytes between two ranks. It never blocks. Both ends must cut the
// stream into the same messages, and offer all that is left of a message each time. A message
// of kLeastLentBytes or more must stay in place until it is read, or the writer is_settled.
class Pipe {
 public:
  static constexpr int64_t kLeastLentBytes = 1024;

  virtual ~Pipe() = default;
  // Writes or reads some of the bytes, and returns how many.
  virtual int64_t move(std::byte* data, int64_t bytes) = 0;
  // Whether what was written will arrive with no more help from this rank.
  virtual bool is_settled() const { return true; }
};

// Within a host it is a ring in the sender's window.
std::unique_ptr<Pipe> open_pipe(const Members& members, Remote* remote, int peer, bool writes);

}  // namespace plait
