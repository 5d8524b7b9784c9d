#pragma once

#include <span>
#include <string>
#include <vector>

#include "platform/descriptor.h"

// Unix sockets between processes of one user. Their names are abstract: they are in no file system,
// and vanish with their process.

namespace plait {

// Throws if the name is taken.
Descriptor listen_on(const std::string& name);

// These return an empty descriptor while there is nobody, and never one to another user's process.
Descriptor try_accept(const Descriptor& listener);
Descriptor try_connect(const std::string& name);

// Waits that long at most until one has a message or has been closed, and returns which have.
std::vector<bool> await_readable(std::span<const Descriptor* const> sockets, double seconds);

// A message and the files that go with it. A peer that has gone is no error.
void send_packet(const Descriptor& socket, std::span<const std::byte> bytes,
                 std::span<const int> files = {});
// False if the peer has gone, or its message has another size.
bool receive_packet(const Descriptor& socket, std::span<std::byte> bytes,
                    std::vector<Descriptor>& files);

}  // namespace plait
