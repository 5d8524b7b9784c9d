#include "runtime/remote.h"

#include <algorithm>
#include <thread>

#include "platform/memory.h"

namespace plait {

Remote::Remote(const Members& members)
    : members_(members), transport_(*members.transport), mail_(std::make_shared<Mail>()) {
  mail_->peers.resize(members.size());
  mail_->buffers.push_back(members.segment);
  for (const int rank : members.remote) {
    Peer& peer = mail_->peers[rank];
    transport_.start_recv(rank, kFarewellTag, &peer.farewell, sizeof(Farewell), &peer.has_farewell);
  }
}

void Remote::exchange_headers(const Header& own) {
  mail_->own.header = own;
  for (const int rank : members_.remote) {
    Peer& peer = mail_->peers[rank];
    peer.has_header = peer.is_header_sent = false;
    transport_.start_recv(rank, kHeaderTag, &peer.header, sizeof(Header), &peer.has_header);
    transport_.start_send(rank, kHeaderTag, &mail_->own.header, sizeof(Header),
                          &peer.is_header_sent);
  }
}

std::byte* Remote::add_buffer(int64_t bytes) {
  return static_cast<std::byte*>(mail_->buffers.emplace_back(allocate(bytes)).get());
}

void Remote::close(const Farewell& farewell) noexcept {
  constexpr double kSendSeconds = 0.5;
  mail_->own.farewell = farewell;
  // A broken link is often why the group is closing, and must not keep the word from the others.
  const auto attempt = [](const auto& action) {
    try {
      action();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  };
  for (const int rank : members_.remote) {
    bool* is_sent = &mail_->peers[rank].is_farewell_sent;
    const auto send = [&] {
      transport_.start_send(rank, kFarewellTag, &mail_->own.farewell, sizeof(Farewell), is_sent);
    };
    if (!attempt(send)) *is_sent = true;
  }
  const auto is_sent = [&](int rank) { return mail_->peers[rank].is_farewell_sent; };
  const Stopwatch watch;
  while (!std::all_of(members_.remote.begin(), members_.remote.end(), is_sent) &&
         watch.seconds() < kSendSeconds && attempt([&] { poll(); })) {
    std::this_thread::yield();
  }
  attempt([&] { transport_.close(mail_, farewell.has_failed); });
}

}  // namespace plait
