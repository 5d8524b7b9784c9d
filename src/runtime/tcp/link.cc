#include "runtime/tcp/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace plait::tcp {

Link::Link(Descriptor socket) : socket_(std::move(socket)) {
  const int on = 1;
  if (setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0) {
    fail_system("turn off a socket's delay");
  }
}

void Link::start_send(int tag, const void* data, int64_t bytes, bool* done) {
  // A packet costs as much as copying 20 KiB. So a header or an envelope waits for what follows it.
  constexpr int64_t kWorthAPacketBytes = 128;
  sends_.push_back({{tag, bytes}, static_cast<std::byte*>(const_cast<void*>(data)), done});
  if (bytes >= kWorthAPacketBytes) write();
}

void Link::start_recv(int tag, void* data, int64_t bytes, bool* done) {
  receives_.push_back({{tag, bytes}, static_cast<std::byte*>(data), done});
  match();
}

bool Link::wants_input() const {
  return can_read_ && !receives_.empty() && (read_ < kFrameBytes || is_matched_);
}

pollfd Link::interest() const {
  const int events = (wants_input() ? POLLIN : 0) | (can_write_ && !sends_.empty() ? POLLOUT : 0);
  return {events != 0 ? socket_.get() : -1, static_cast<short>(events), 0};
}

void Link::advance(const pollfd& answer) {
  if ((answer.revents & ~POLLIN) != 0) write();
  if ((answer.revents & ~POLLOUT) != 0) read();
}

void Link::write() {
  if (!can_write_ || sends_.empty()) return;
  std::array<iovec, 32> parts;
  size_t count = 0;
  int64_t to_skip = written_;
  const auto add = [&](void* data, int64_t bytes) {
    const int64_t skipped = std::min(to_skip, bytes);
    to_skip -= skipped;
    parts[count++] = {static_cast<std::byte*>(data) + skipped,
                      static_cast<size_t>(bytes - skipped)};
  };
  for (auto send = sends_.begin(); send != sends_.end() && count < parts.size(); ++send) {
    add(&send->frame, kFrameBytes);
    add(send->data, send->frame.bytes);
  }
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = count};
  const int64_t moved = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (moved <= 0) {
    can_write_ = !has_broken(moved);
    return;
  }
  written_ += moved;
  while (!sends_.empty() && written_ >= kFrameBytes + sends_.front().frame.bytes) {
    written_ -= kFrameBytes + sends_.front().frame.bytes;
    *sends_.front().done = true;
    sends_.pop_front();
  }
}

void Link::read() {
  while (wants_input()) {
    std::byte* next = is_matched_ ? receives_.front().data + (read_ - kFrameBytes)
                                  : reinterpret_cast<std::byte*>(&arriving_) + read_;
    const int64_t wanted = kFrameBytes + (is_matched_ ? arriving_.bytes : 0) - read_;
    const int64_t moved = recv(socket_.get(), next, wanted, 0);
    if (moved <= 0) {
      can_read_ = !has_broken(moved);
      return;
    }
    read_ += moved;
    match();
    if (moved < wanted) return;
  }
}

void Link::match() {
  if (read_ < kFrameBytes) return;
  if (!is_matched_) {
    const auto found = std::find_if(receives_.begin(), receives_.end(),
                                    [&](const Message& each) { return each.frame == arriving_; });
    if (found == receives_.end()) return;
    std::rotate(receives_.begin(), found, found + 1);
    is_matched_ = true;
  }
  if (read_ < kFrameBytes + arriving_.bytes) return;
  *receives_.front().done = true;
  receives_.pop_front();
  read_ = 0;
  is_matched_ = false;
}

bool Link::has_broken(int64_t result) {
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (result < 0 && !is_broken()) error_ = errno;
  return true;
}

std::string Link::cause_of_break() const {
  return error_ != 0 ? std::generic_category().message(error_) : "Connection closed";
}

void Link::abandon() {
  const auto end_all = [](std::deque<Message>& messages) {
    for (const Message& message : messages) *message.done = true;
    messages.clear();
  };
  if (!can_write_) end_all(sends_);
  if (!can_read_) end_all(receives_);
}

void Link::hang_up() {
  if (std::exchange(can_write_, false)) shutdown(socket_.get(), SHUT_WR);
}

}  // namespace plait::tcp
