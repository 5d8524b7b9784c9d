#pragma once

#include <span>
#include <vector>

#include "runtime/pipe.h"
#include "runtime/rounds.h"

namespace plait {

// send and recv. Each pair of ranks has pipes of its own, apart from the rounds, so the rest of the
// group need not take part.
class Mail {
 public:
  struct Envelope {
    int64_t count = 0;
    int64_t dtype = 0;
  };
  struct Letter {
    bool is_send = false;
    int peer = 0;
    std::byte* data = nullptr;  // dense
    Envelope envelope;
    // Progress, which starts at zero.
    Envelope received;
    bool is_open = false;
    int64_t moved = 0;
  };

  Mail(const Members& members, Monitor& monitor, const Rounds& rounds);

  // All advance together, so their order matters only among those with one peer and direction.
  void deliver(std::span<Letter> letters);

 private:
  bool advance(Letter& letter);
  Pipe& pipe_of(const Letter& letter);

  const Members& members_;
  Monitor& monitor_;
  const Rounds& rounds_;
  std::vector<std::unique_ptr<Pipe>> pipes_;  // two for each peer, opened on first use
  std::vector<uint64_t> busy_in_pass_;
  uint64_t pass_ = 0;
};

}  // namespace plait
