#pragma once

#include <string>

#include "runtime/members.h"

namespace plait {

// Brings together the processes of this host that give the same job name, and fills in their
// segment, heap and lifeline. The host's first rank makes those, and passes them over a socket.
// `dead_ranks` tells of those that ended before they came, where somebody can know.
void meet_on_host(Members& members, const std::string& job, const Patience& patience,
                  const std::function<std::vector<int>()>& dead_ranks);

}  // namespace plait
