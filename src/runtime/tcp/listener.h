#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "platform/descriptor.h"

namespace plait::tcp {

using Secret = std::array<uint64_t, 2>;

// How to reach a rank. It lets in only callers that know the secret.
struct Card {
  std::array<char, 64> address{};  // numeric, and ended by a zero
  std::array<char, 8> port{};
  Secret secret{};
};

// The address of a network interface. With none, this host's name.
std::string own_address(const std::optional<std::string>& interface);

// A free port at an address or name of this host. Its sockets never block.
class Listener {
 public:
  explicit Listener(const std::string& address);

  const Card& card() const { return card_; }
  const Descriptor& socket() const { return socket_; }

 private:
  Descriptor socket_;
  Card card_;
};

// Begins to connect. A refusal shows at the first transfer.
Descriptor call(const Card& card);

}  // namespace plait::tcp
