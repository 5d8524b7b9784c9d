#pragma once

#include <optional>
#include <vector>

#include "runtime/patience.h"
#include "runtime/tcp/link.h"
#include "runtime/tcp/listener.h"

namespace plait::tcp {

// Two ranks have a link for each kind of message, so that none is held up by another kind: mail may
// wait long for its receive, and a farewell must pass everything.
enum Lane : int { kFarewellLane, kRoundLane, kMailLane, kLaneCount };

// By rank: the card of each that is on another host.
using Cards = std::vector<std::optional<Card>>;
// By rank and lane. A rank on this host has none.
using Links = std::vector<std::vector<Link>>;

// Connects this rank with each that has a card. Those do the same, with the listener's card.
Links meet(int rank, const Listener& listener, const Cards& cards, const Patience& patience);

}  // namespace plait::tcp
