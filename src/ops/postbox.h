#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "plait/group.h"
#include "runtime/pipe.h"

namespace plait {

// Sends and receives that do not block, and that match by tag, as torch.distributed's do. Those of
// one pair and tag match in order. It takes a group over: make no other call on that one but close.
class Postbox {
 public:
  static constexpr int kAnyPeer = -1;

  struct Parcel {
    int64_t ticket = 0;
    bool is_send = false;
    int peer = 0;  // a receive may have kAnyPeer
    int64_t tag = 0;
    std::byte* data = nullptr;  // must stay valid until it is delivered, or the group is over
    int64_t bytes = 0;
  };

  explicit Postbox(const Group& group);
  Postbox(const Postbox&) = delete;
  Postbox& operator=(const Postbox&) = delete;
  ~Postbox();

  // Any thread may call these two, at any time. The second makes `deliver` return.
  void post(const Parcel& parcel);
  void interrupt();

  // Advances all parcels until some are done or the time, which must be shorter than the group's
  // time-out, is up. Returns those, each with its true peer. For one thread at a time.
  std::vector<Parcel> deliver(double seconds);

 private:
  struct Envelope {
    int64_t tag = 0;
    int64_t bytes = 0;
  };
  // A message that had to be read, to reach those behind it, before its receive was posted.
  struct Stray {
    int peer = 0;
    int64_t tag = 0;
    std::vector<std::byte> data;
  };
  struct Outbound {
    std::unique_ptr<Pipe> pipe;
    std::deque<Parcel> parcels;
    int64_t moved = -1;  // of the first parcel; -1 until its envelope has gone
  };
  struct Inbound {
    bool is_open() const { return parcel || stray; }

    std::unique_ptr<Pipe> pipe;
    // The message that is arriving goes into one of these.
    std::optional<Parcel> parcel;
    std::optional<Stray> stray;
    int64_t moved = 0;
  };

  bool advance();
  void take_posted();
  bool advance_send(int peer);
  bool advance_recv(int peer);
  // Removes the first receive that such a message matches, if there is one.
  std::optional<Parcel> claim(int peer, const Envelope& envelope);
  bool hand_over(const Stray& stray);
  std::vector<int> awaited_peers() const;
  void wake();

  std::shared_ptr<GroupState> group_;

  std::mutex mutex_;  // guards posted_
  std::vector<Parcel> posted_;
  std::atomic<bool> has_post_ = false;
  std::atomic<bool> is_interrupted_ = false;

  std::vector<Outbound> outbound_;
  std::vector<Inbound> inbound_;
  std::list<Parcel> receives_;
  std::list<Stray> strays_;
  std::vector<Parcel> delivered_;
};

}  // namespace plait
