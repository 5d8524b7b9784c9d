#include "platform/sockets.h"

#include <sys/socket.h>

#include <cerrno>

#include "core/fail.h"

namespace plait {

Descriptor accept_if_called(const Descriptor& listener) {
  const int number = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (number < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)) return {};
  return {number, "accept a rank"};
}

void await_any(std::span<pollfd> interests, double seconds) {
  if (poll(interests.data(), interests.size(), static_cast<int>(seconds * 1000)) < 0 &&
      errno != EINTR) {
    fail_system("wait on a socket");
  }
}

}  // namespace plait
