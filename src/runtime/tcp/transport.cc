#include "runtime/tcp/transport.h"

#include <algorithm>

#include "core/fail.h"
#include "runtime/remote.h"

namespace plait::tcp {
namespace {

constexpr int kCardTag = -1;

// A rank begins all of a round's receives from a peer together, so those never hold each other up.
Lane lane_of(int tag) {
  if (tag == kFarewellTag) return kFarewellLane;
  return tag == kMailTag ? kMailLane : kRoundLane;
}

class TcpTransport final : public Transport {
 public:
  TcpTransport(int rank, std::string address, Links links, Patience patience)
      : rank_(rank),
        address_(std::move(address)),
        patience_(std::move(patience)),
        links_(std::move(links)) {}

  void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) override {
    links_[peer][lane_of(tag)].start_send(tag, data, bytes, done);
  }

  void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) override {
    links_[peer][lane_of(tag)].start_recv(tag, data, bytes, done);
  }

  void poll() override { advance(0); }

  std::shared_ptr<Transport> split(std::span<const int> ranks) override {
    const Listener listener(address_);
    const auto rank = std::find(ranks.begin(), ranks.end(), rank_) - ranks.begin();
    return connect(static_cast<int>(rank), listener, trade_cards(ranks, listener.card()),
                   patience_);
  }

  // The system delivers what it has taken, and touches none of the buffers.
  void close(std::shared_ptr<void> /*buffers*/, bool /*failed*/) override { links_.clear(); }
  bool can_cancel() const override { return true; }

 private:
  struct Trade {
    Card own;
    std::optional<Card> theirs;
    bool is_sent = false;
    bool is_received = false;
  };

  void advance(double seconds) {
    interests_.clear();
    for (const std::vector<Link>& lanes : links_) {
      for (const Link& link : lanes) interests_.push_back(link.interest());
    }
    await_any(interests_, seconds);
    auto answer = interests_.begin();
    for (std::vector<Link>& lanes : links_) {
      for (Link& link : lanes) {
        link.advance(*answer++);
        // A peer that died leaves its farewell blank, which says that it finished no round. One
        // that still lives is made to think so of this rank, or both would wait for their
        // time-outs.
        if (link.is_broken()) lanes[kFarewellLane].hang_up();
      }
      if (!lanes.empty()) lanes[kFarewellLane].abandon();
    }
  }

  Cards trade_cards(std::span<const int> ranks, const Card& own) {
    trades_.assign(ranks.size(), {own});
    for (int i = 0; i < std::ssize(ranks); ++i) {
      if (links_[ranks[i]].empty()) continue;
      Trade& trade = trades_[i];
      start_send(ranks[i], kCardTag, &trade.own, sizeof(Card), &trade.is_sent);
      start_recv(ranks[i], kCardTag, &trade.theirs.emplace(), sizeof(Card), &trade.is_received);
    }
    Cards cards;
    const Stopwatch watch;
    for (int i = 0; i < std::ssize(ranks); ++i) {
      const Trade& trade = trades_[i];
      while (trade.theirs && !(trade.is_sent && trade.is_received)) {
        if (links_[ranks[i]][kRoundLane].is_broken()) {
          fail("rank {} ended before the group was formed", i);
        }
        if (patience_.has_run_out(watch)) {
          fail("rank {} did not connect within {} s", i, *patience_.timeout);
        }
        patience_.check();
        advance(kWatchSeconds);
      }
      cards.push_back(trade.theirs);
    }
    return cards;
  }

  int rank_;
  std::string address_;
  Patience patience_;
  Links links_;
  std::vector<pollfd> interests_;
  std::vector<Trade> trades_;  // kept here, since a split that fails leaves them under way
};

}  // namespace

std::shared_ptr<Transport> connect(int rank, const Listener& listener, const Cards& cards,
                                   const Patience& patience) {
  return std::make_shared<TcpTransport>(rank, listener.card().address.data(),
                                        meet(rank, listener, cards, patience), patience);
}

}  // namespace plait::tcp
