#pragma once

#include <poll.h>

#include <span>

#include "platform/descriptor.h"

// What Unix and TCP sockets have in common. None of them blocks.

namespace plait {

// Empty while nobody calls.
Descriptor accept_if_called(const Descriptor& listener);

// Waits that long at most until one of them is ready, and fills in the answers.
void await_any(std::span<pollfd> interests, double seconds);

}  // namespace plait
