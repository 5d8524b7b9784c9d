#include "runtime/pipe.h"

#include <cstring>

#include "kernels/copy.h"

namespace plait {
namespace {

class Ring final : public Pipe {
 public:
  Ring(const Members& members, int sender, int receiver, bool writes)
      : segment_(*members.segment), writes_(writes) {
    // A larger ring would only fall out of the cache.
    const int64_t share =
        std::min(kMailboxBytes / std::ssize(members.local) / 1024 * 1024, 512 * kKiB);
    counters_ = reinterpret_cast<Counters*>(members.window(sender).mailboxes.data() +
                                            members.index_on_host[receiver] * share);
    capacity_ = share - static_cast<int64_t>(sizeof(Counters));
  }

  int64_t move(std::byte* data, int64_t bytes) override {
    // Pieces small enough that the reader copies one while the writer copies the next.
    constexpr int64_t kPiece = 32 * kKiB;
    // The other end's counter is a cache miss, so it is read only when the last reading is used up.
    if (limit_ == position_) {
      limit_ = writes_ ? counters_->read.load(std::memory_order_acquire) + capacity_
                       : counters_->written.load(std::memory_order_acquire);
    }
    const int64_t offset = position_ % capacity_;
    const int64_t moved = std::min({bytes, limit_ - position_, capacity_ - offset, kPiece});
    if (moved == 0) return 0;
    std::byte* ring = reinterpret_cast<std::byte*>(counters_ + 1) + offset;
    const bool streams =
        writes_ && moved >= kWorthStreamingToPeerBytes && !segment_.board().is_crowded;
    copy_bytes(writes_ ? ring : data, writes_ ? data : ring, moved, streams);
    position_ += round_up(moved, kCacheLine);
    (writes_ ? counters_->written : counters_->read).store(position_, std::memory_order_release);
    segment_.wake_sleepers();
    return moved;
  }

 private:
  struct Counters {
    alignas(kApart) std::atomic<int64_t> written;
    alignas(kApart) std::atomic<int64_t> read;
  };

  const Segment& segment_;
  bool writes_;
  Counters* counters_;
  int64_t capacity_;
  int64_t position_ = 0;
  int64_t limit_ = 0;
};

// Between hosts. A transport that may hold on to its data after a failure gets copies.
class Relay final : public Pipe {
 public:
  Relay(const Members& members, Remote& remote, int peer, bool writes)
      : transport_(*members.transport),
        memory_(remote.add_buffer(kSlots * kPiece)),
        peer_(peer),
        writes_(writes) {
    done_.fill(true);
  }

  int64_t move(std::byte* data, int64_t bytes) override {
    const int64_t piece = std::min(bytes, kPiece);
    const int64_t slot = finished_ % kSlots;
    // Receives are posted ahead, as far as this message goes.
    while (!writes_ && started_ - finished_ < std::min(kSlots, ceil_div(bytes, kPiece))) {
      const int64_t ahead = (started_ - finished_) * kPiece;
      const int64_t size = std::min(bytes - ahead, kPiece);
      const int64_t next = started_++ % kSlots;
      done_[next] = false;
      transport_.start_recv(peer_, kMailTag, place_of(data + ahead, size, next), size,
                            &done_[next]);
    }
    if (!done_[slot]) return 0;
    std::byte* place = place_of(data, piece, slot);
    if (place != data) copy_bytes(writes_ ? place : data, writes_ ? data : place, piece);
    if (writes_) {
      done_[slot] = false;
      transport_.start_send(peer_, kMailTag, place, piece, &done_[slot]);
    }
    ++finished_;
    return piece;
  }

  bool is_settled() const override {
    return !writes_ || std::find(done_.begin(), done_.end(), false) == done_.end();
  }

 private:
  static constexpr int64_t kSlots = 4;
  static constexpr int64_t kPiece = 256 * kKiB;

  std::byte* place_of(std::byte* piece, int64_t bytes, int64_t slot) const {
    return bytes >= kLeastLentBytes && transport_.can_cancel() ? piece : memory_ + slot * kPiece;
  }

  Transport& transport_;
  std::byte* memory_;
  int peer_;
  bool writes_;
  std::array<bool, kSlots> done_{};
  int64_t started_ = 0;
  int64_t finished_ = 0;
};

}  // namespace

std::unique_ptr<Pipe> open_pipe(const Members& members, Remote* remote, int peer, bool writes) {
  if (!members.is_local(peer)) return std::make_unique<Relay>(members, *remote, peer, writes);
  return std::make_unique<Ring>(members, writes ? members.rank : peer, writes ? peer : members.rank,
                                writes);
}

}  // namespace plait
