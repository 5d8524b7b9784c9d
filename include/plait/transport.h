#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace plait {

// Moves bytes between ranks on different hosts, and does nothing else. Ranks are numbered as in the
// group. Messages with one sender, receiver and tag arrive in order, and a receive always has its
// message's exact size. No function blocks on a peer, except `split`. Failures are Errors.
class Transport {
 public:
  virtual ~Transport() = default;

  // This call or a later one sets *done, after which the transport no longer touches the data.
  virtual void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) = 0;
  virtual void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) = 0;
  virtual void poll() = 0;

  // A transport among these ranks, numbered in this order. Each of them calls it, and no other.
  virtual std::shared_ptr<Transport> split(std::span<const int> ranks) = 0;

  // The last call. From now on no `done` is set. The data of unfinished transfers stays valid for
  // as long as the transport holds `buffers`. After a failure, some may never finish.
  virtual void close(std::shared_ptr<void> buffers, bool failed) = 0;
  // Whether `close` ends every transfer. Then it is given users' arrays, which saves copying them.
  virtual bool can_cancel() const { return false; }
};

}  // namespace plait
