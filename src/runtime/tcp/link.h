#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>

#include "platform/sockets.h"

namespace plait::tcp {

// One connection, which carries tagged messages both ways and never blocks. Bytes go straight from
// the socket to their receive, so a message whose receive has not begun holds up those behind it.
class Link {
 public:
  // The socket must not block. It may still be connecting.
  explicit Link(Descriptor socket);

  // *done is set by this call or by a later `advance`. A break leaves it unset.
  void start_send(int tag, const void* data, int64_t bytes, bool* done);
  void start_recv(int tag, void* data, int64_t bytes, bool* done);

  // What to wait for, and what to do with the answer.
  pollfd interest() const;
  void advance(const pollfd& answer);

  // Whether a transfer has found the other end gone. What had arrived can still be received.
  bool is_broken() const { return !can_read_ || !can_write_; }
  std::string cause_of_break() const;
  // Sets the *done of all that a break has left unfinished.
  void abandon();
  // The other end sees a break, once it has read all that was sent.
  void hang_up();

 private:
  struct Frame {
    bool operator==(const Frame&) const = default;

    int64_t tag = 0;
    int64_t bytes = 0;
  };
  struct Message {
    Frame frame;
    std::byte* data;
    bool* done;
  };
  static constexpr int64_t kFrameBytes = sizeof(Frame);

  bool wants_input() const;
  void write();
  void read();
  // Finds the receive of the message that is arriving, and ends it if all is there.
  void match();
  bool has_broken(int64_t result);

  Descriptor socket_;
  std::deque<Message> sends_;
  int64_t written_ = 0;  // of the first, with its frame
  std::deque<Message> receives_;
  Frame arriving_;
  int64_t read_ = 0;         // likewise
  bool is_matched_ = false;  // then its receive is the first
  bool can_read_ = true;
  bool can_write_ = true;
  int error_ = 0;
};

}  // namespace plait::tcp
