#include "runtime/tcp/meeting.h"

#include <algorithm>
#include <list>

#include "core/fail.h"
#include "runtime/members.h"

namespace plait::tcp {
namespace {

enum Word : int { kHello, kReady };

struct Hello {
  Secret secret{};
  int rank = 0;
  int lane = 0;
};

// A link in the making. The caller says hello, and each end says that it is ready once all the
// pair's links stand. Until then each awaits the other, and so notices if that one goes.
struct Handshake {
  explicit Handshake(Descriptor socket) : link(std::move(socket)) {}

  Link link;
  Hello hello;
  bool has_hello = false;  // sent or received
  bool is_ready = false;
  bool is_peer_ready = false;
};

class Meeting {
 public:
  Meeting(int rank, const Listener& listener, const Cards& cards)
      : rank_(rank), listener_(listener), cards_(cards), pairs_(cards.size()) {
    for (int peer = 0; peer < std::ssize(cards); ++peer) {
      for (int lane = 0; lane < kLaneCount && cards[peer]; ++lane) {
        if (!is_caller(peer, lane)) continue;
        Handshake& made = handshakes_.emplace_back(call(*cards[peer]));
        made.hello = {cards[peer]->secret, rank, lane};
        made.link.start_send(kHello, &made.hello, sizeof(Hello), &made.has_hello);
        enter(made, peer);
      }
    }
  }

  std::vector<int> missing() const {
    const auto is_done = [](const Handshake* each) {
      return each != nullptr && each->is_ready && each->is_peer_ready;
    };
    std::vector<int> ranks;
    for (int peer = 0; peer < std::ssize(cards_); ++peer) {
      const auto& lanes = pairs_[peer].lanes;
      if (cards_[peer] && !std::all_of(lanes.begin(), lanes.end(), is_done)) ranks.push_back(peer);
    }
    return ranks;
  }

  void advance() {
    std::vector<pollfd> interests;
    for (const Handshake& each : handshakes_) interests.push_back(each.link.interest());
    interests.push_back({listener_.socket().get(), POLLIN, 0});
    await_any(interests, kWatchSeconds);
    for (size_t i = 0; Handshake & each : handshakes_) each.link.advance(interests[i++]);
    std::erase_if(strangers_, [&](Handshake* each) { return each->has_hello && admit(*each); });
    while (Descriptor socket = accept_if_called(listener_.socket())) {
      Handshake& taken = *strangers_.emplace_back(&handshakes_.emplace_back(std::move(socket)));
      taken.link.start_recv(kHello, &taken.hello, sizeof(Hello), &taken.has_hello);
    }
    for (int peer = 0; peer < std::ssize(cards_); ++peer) advance_pair(peer);
  }

  Links take_links() {
    Links links(pairs_.size());
    for (size_t peer = 0; peer < pairs_.size(); ++peer) {
      for (Handshake* each : pairs_[peer].lanes) {
        if (each != nullptr) links[peer].push_back(std::move(each->link));
      }
    }
    return links;
  }

 private:
  struct Pair {
    std::array<Handshake*, kLaneCount> lanes{};
    bool has_said_ready = false;
  };

  // Each of a pair calls the other, and so learns at once if that one has gone.
  bool is_caller(int peer, int lane) const { return (rank_ < peer) == (lane == kFarewellLane); }

  void enter(Handshake& handshake, int peer) {
    pairs_[peer].lanes[handshake.hello.lane] = &handshake;
    handshake.link.start_recv(kReady, nullptr, 0, &handshake.is_peer_ready);
  }

  bool admit(Handshake& stranger) {
    const auto [secret, peer, lane] = stranger.hello;
    if (secret != listener_.card().secret) return false;
    if (pairs_.at(peer).lanes.at(lane) != nullptr) fail("two processes claim to be rank {}", peer);
    enter(stranger, peer);
    return true;
  }

  void advance_pair(int peer) {
    Pair& pair = pairs_[peer];
    const std::optional<Card>& card = cards_[peer];
    bool all_stand = true;
    for (const Handshake* each : pair.lanes) {
      all_stand &= each != nullptr && each->has_hello;
      if (card && each != nullptr && each->link.is_broken()) {
        fail("rank {} could not connect with rank {} at {} port {}: {}", rank_, peer,
             card->address.data(), card->port.data(), each->link.cause_of_break());
      }
    }
    if (!all_stand || std::exchange(pair.has_said_ready, true)) return;
    for (Handshake* each : pair.lanes) each->link.start_send(kReady, nullptr, 0, &each->is_ready);
  }

  int rank_;
  const Listener& listener_;
  const Cards& cards_;
  std::list<Handshake> handshakes_;
  std::vector<Handshake*> strangers_;  // those that have not shown the secret
  std::vector<Pair> pairs_;            // by rank
};

}  // namespace

Links meet(int rank, const Listener& listener, const Cards& cards, const Patience& patience) {
  Meeting meeting(rank, listener, cards);
  const Stopwatch watch;
  while (!meeting.missing().empty()) {
    if (patience.has_run_out(watch)) {
      fail("{} did not connect within {} s", name_ranks(meeting.missing()), *patience.timeout);
    }
    patience.check();
    meeting.advance();
  }
  return meeting.take_links();
}

}  // namespace plait::tcp
