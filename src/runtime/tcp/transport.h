#pragma once

#include <memory>

#include "plait/transport.h"
#include "runtime/tcp/meeting.h"

namespace plait::tcp {

// A transport on sockets that the polling thread serves itself. It is for ranks that have some
// other way to hand each other their listeners' cards, and all of them call it.
std::shared_ptr<Transport> connect(int rank, const Listener& listener, const Cards& cards,
                                   const Patience& patience);

}  // namespace plait::tcp
