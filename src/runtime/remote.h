#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/members.h"

namespace plait {

// The transport's tags. A round's messages take those from kFirstMessageTag on.
enum Tag : int { kFarewellTag, kHeaderTag, kMailTag, kFirstMessageTag };

// A rank's last word to each remote one, when it fails or leaves the group.
struct Farewell {
  uint64_t rounds_finished = 0;
  bool has_failed = false;
  Cause cause{};
};

// What stands in for shared memory between hosts: headers and farewells travel as messages.
class Remote {
 public:
  explicit Remote(const Members& members);

  void poll() { transport_.poll(); }

  void exchange_headers(const Header& own);
  // Null until it has arrived.
  const Header* header_of(int peer) const {
    return mail_->peers[peer].has_header ? &mail_->peers[peer].header : nullptr;
  }
  bool is_header_sent(int peer) const { return mail_->peers[peer].is_header_sent; }

  // Null until it has arrived.
  const Farewell* farewell_of(int peer) const {
    return mail_->peers[peer].has_farewell ? &mail_->peers[peer].farewell : nullptr;
  }

  // Memory for transfers, which stays valid for as long as the transport may touch it.
  std::byte* add_buffer(int64_t bytes);

  // Says farewell and closes the transport.
  void close(const Farewell& farewell) noexcept;

 private:
  struct Peer {
    Header header;
    Farewell farewell;
    bool has_header = false;
    bool is_header_sent = false;
    bool has_farewell = false;
    bool is_farewell_sent = false;
  };
  struct Mail {
    std::vector<Peer> peers;
    Peer own;
    std::vector<std::shared_ptr<void>> buffers;
  };

  const Members& members_;
  Transport& transport_;
  std::shared_ptr<Mail> mail_;
};

}  // namespace plait
