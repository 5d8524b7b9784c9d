#include "runtime/tcp/listener.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <climits>
#include <memory>

#include "core/fail.h"
#include "platform/random.h"

namespace plait::tcp {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses look_up(const char* name, const char* port, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(name, port, &hints, &found); status != 0) {
    fail("could not find the address of '{}': {}", name, gai_strerror(status));
  }
  return {found, freeaddrinfo};
}

Card card_for(const sockaddr* address) {
  Card card;
  const int status = getnameinfo(
      address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
      card.address.data(), card.address.size(), card.port.data(), card.port.size(),
      NI_NUMERICHOST | NI_NUMERICSERV);
  if (status != 0) fail("could not spell out an address: {}", gai_strerror(status));
  return card;
}

// A link-local address means nothing to another host without the name of that one's interface.
bool can_be_called(const sockaddr* address) {
  if (address == nullptr) return false;
  if (address->sa_family != AF_INET6) return address->sa_family == AF_INET;
  return !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

}  // namespace

std::string own_address(const std::optional<std::string>& interface) {
  if (!interface) {
    std::array<char, HOST_NAME_MAX + 1> name{};
    if (gethostname(name.data(), name.size()) != 0) fail_system("get this host's name");
    return name.data();
  }
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_name == *interface && can_be_called(entry->ifa_addr)) {
      return card_for(entry->ifa_addr).address.data();
    }
  }
  fail("no network interface named '{}' has an address", *interface);
}

Listener::Listener(const std::string& address) {
  const Addresses found = look_up(address.c_str(), "0", 0);
  for (const addrinfo* entry = found.get(); entry != nullptr && !socket_; entry = entry->ai_next) {
    if (!can_be_called(entry->ai_addr)) continue;
    Descriptor attempt(::socket(entry->ai_family, SOCK_STREAM | kSocketFlags, 0), "open a socket");
    if (bind(attempt.get(), entry->ai_addr, entry->ai_addrlen) == 0) socket_ = std::move(attempt);
  }
  if (!socket_) fail("could not listen at any address of '{}'", address);
  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (listen(socket_.get(), SOMAXCONN) != 0 || getsockname(socket_.get(), bound, &size) != 0) {
    fail_system("listen on a socket");
  }
  card_ = card_for(bound);
  card_.secret = {random_bits(), random_bits()};
}

Descriptor call(const Card& card) {
  const Addresses found = look_up(card.address.data(), card.port.data(), AI_NUMERICHOST);
  Descriptor result(socket(found->ai_family, SOCK_STREAM | kSocketFlags, 0), "open a socket");
  if (connect(result.get(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS) {
    fail_system(fmt::format("reach {} port {}", card.address.data(), card.port.data()));
  }
  return result;
}

}  // namespace plait::tcp
