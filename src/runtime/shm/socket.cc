#include "runtime/shm/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "core/fail.h"
#include "platform/sockets.h"
#include "runtime/header.h"

namespace plait {
namespace {

constexpr size_t kMaxFiles = 4;

struct alignas(cmsghdr) FileList {
  std::array<char, CMSG_SPACE(kMaxFiles * sizeof(int))> bytes{};
};

Descriptor new_socket() {
  return {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a Unix socket"};
}

// A leading zero byte makes the name abstract. The digest fits any name into the address.
sockaddr_un address_of(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path + 1, "plait-{}-{:016x}", geteuid(), digest_of(name));
  return address;
}

bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    fail_system("ask who is at the other end of a socket");
  }
  return peer.uid == geteuid();
}

}  // namespace

Descriptor listen_on(const std::string& name) {
  Descriptor listener = new_socket();
  const sockaddr_un address = address_of(name);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    if (errno == EADDRINUSE) fail("another process on this host is forming the job '{}'", name);
    fail_system("name a Unix socket");
  }
  if (listen(listener.get(), SOMAXCONN) != 0) fail_system("listen on a Unix socket");
  return listener;
}

Descriptor try_accept(const Descriptor& listener) {
  Descriptor socket = accept_if_called(listener);
  return socket && is_own_user(socket) ? std::move(socket) : Descriptor();
}

Descriptor try_connect(const std::string& name) {
  Descriptor socket = new_socket();
  const sockaddr_un address = address_of(name);
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN || errno == EINTR) return {};
    fail_system("reach the host's first rank");
  }
  if (!is_own_user(socket)) fail("the socket of the job '{}' belongs to another user", name);
  return socket;
}

std::vector<bool> await_readable(std::span<const Descriptor* const> sockets, double seconds) {
  std::vector<pollfd> entries;
  for (const Descriptor* socket : sockets) entries.push_back({socket->get(), POLLIN, 0});
  await_any(entries, seconds);
  std::vector<bool> readable(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) readable[i] = entries[i].revents != 0;
  return readable;
}

void send_packet(const Descriptor& socket, std::span<const std::byte> bytes,
                 std::span<const int> files) {
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  FileList list;
  if (!files.empty()) {
    message.msg_control = list.bytes.data();
    message.msg_controllen = CMSG_SPACE(files.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(files.size_bytes()), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), files.data(), files.size_bytes());
  }
  if (sendmsg(socket.get(), &message, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET) {
    fail_system("send on a Unix socket");
  }
}

bool receive_packet(const Descriptor& socket, std::span<std::byte> bytes,
                    std::vector<Descriptor>& files) {
  iovec data{bytes.data(), bytes.size()};
  FileList list;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = list.bytes.data(),
                 .msg_controllen = list.bytes.size()};
  const ssize_t received = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC);
  if (received <= 0) return false;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message)) {
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    for (const int number : numbers) files.emplace_back(number, "receive a file");
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) fail("too many open files to receive shared memory");
  return received == std::ssize(bytes) && (message.msg_flags & MSG_TRUNC) == 0;
}

}  // namespace plait
