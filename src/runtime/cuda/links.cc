#include "runtime/cuda/links.h"

#include "core/fail.h"
#include "runtime/cuda/stream_executor.h"

namespace plait::cuda {
namespace {

// What the ranks that are threads of one process see of each other.
struct Seat {
  struct Events {
    std::array<Handle, kMaxMarks> marks;
    Handle end;
  };

  int device = 0;
  Handle window;
  // By the round's parity. No rank gets two rounds ahead on the host, so an event is recorded again
  // only when every wait for it has been enqueued.
  std::array<Events, 2> events;
};

class ThreadLinks final : public Links {
 public:
  ThreadLinks(GroupState& group, const Header& header, int device)
      : Links(group, device), own_(std::make_shared<Seat>()) {
    own_->device = device;
    own_->window = driver().allocate(device, kWindowBytes);
    const std::array address{reinterpret_cast<int64_t>(&own_)};
    group.monitor.begin_visit();
    for (const int64_t seat : group.exchange(header, address)) {
      seats_.push_back(*reinterpret_cast<const std::shared_ptr<Seat>*>(seat));
    }
    group.monitor.end_visit();
    group.exchange(header, address);
    for (int rank = 0; rank < group.members.size(); ++rank) {
      if (seats_[rank]->device != device) driver().reach(device, seats_[rank]->device);
      windows_[rank] = static_cast<std::byte*>(seats_[rank]->window.get());
    }
  }

  // The last rank to go frees all windows, and by then all have finished.
  ~ThreadLinks() override { drain(); }

  Handle begin_call(Stream stream, int64_t /*window_bytes*/) override {
    if (driver().is_capturing(stream)) {
      fail("ranks that are threads cannot be captured in a CUDA graph; use a process for each GPU");
    }
    return nullptr;
  }

  void begin_round(Stream stream) override {
    if (++round_ == 1) return;
    for (const auto& seat : seats_) driver().wait(seat->events[~round_ & 1].end.get(), stream);
  }

  void end_round(Stream stream) override {
    driver().record(event(own_->events[round_ & 1].end), stream);
  }

  void record(const StreamOp& record, Stream stream) override {
    driver().record(event(own_->events[round_ & 1].marks[record.mark]), stream);
    if (!record.waiters.empty()) group_.rounds.raise(0, record.mark + 1);
  }

  // A wait for an event that has not been recorded yet would be none.
  void wait(const StreamOp& wait, Stream stream) override {
    Rounds& rounds = group_.rounds;
    if (wait.peer != group_.members.rank) {
      rounds.wait_until([&] { return rounds.has_raised(wait.peer, 0, wait.mark + 1); }, wait.peer);
    }
    driver().wait(seats_[wait.peer]->events[round_ & 1].marks[wait.mark].get(), stream);
  }

 private:
  std::shared_ptr<Seat> own_;
  std::vector<std::shared_ptr<Seat>> seats_;
  uint64_t round_ = 0;
};

}  // namespace

Links::Links(GroupState& group, int device)
    : group_(group), windows_(group.members.size()), device_(device), events_(kMaxMarks) {}

void* Links::side_stream(int index) {
  if (!streams_[index]) streams_[index] = driver().make_stream(device_);
  return streams_[index].get();
}

void* Links::event(Handle& slot) const {
  if (!slot) slot = driver().make_event(device_);
  return slot.get();
}

bool Links::drain() const noexcept {
  try {
    driver().synchronize(device_);
    return true;
  } catch (const Error&) {
    return false;  // the GPU has failed or CUDA has shut down, so nothing runs there
  }
}

Handle Links::begin_call(Stream /*stream*/, int64_t window_bytes) {
  Handle window = window_bytes > 0 ? temporary(device_, window_bytes) : nullptr;
  windows_.front() = static_cast<std::byte*>(window.get());
  return window;
}

void Links::record(const StreamOp& record, Stream stream) {
  if (record.is_awaited_here) driver().record(event(events_[record.mark]), stream);
}

void Links::wait(const StreamOp& wait, Stream stream) {
  driver().wait(events_[wait.mark].get(), stream);
}

std::shared_ptr<Links> link_threads(GroupState& group, const Header& header, int device) {
  return std::make_shared<ThreadLinks>(group, header, device);
}

}  // namespace plait::cuda
