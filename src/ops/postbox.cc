#include "ops/postbox.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "runtime/group_state.h"

namespace plait {
namespace {

bool takes_from(const Postbox::Parcel& receive, int peer) {
  return receive.peer == peer || receive.peer == Postbox::kAnyPeer;
}

int64_t move_rest(Pipe& pipe, std::byte* data, int64_t moved, int64_t bytes) {
  return moved == bytes ? 0 : pipe.move(data + moved, bytes - moved);
}

}  // namespace

Postbox::Postbox(const Group& group)
    : group_(group.state_), outbound_(group.size()), inbound_(group.size()) {}

// The transport may hold on to the pipes and the parcels until then.
Postbox::~Postbox() { group_->monitor.leave(); }

void Postbox::post(const Parcel& parcel) {
  if (parcel.peer < (parcel.is_send ? 0 : kAnyPeer) || parcel.peer >= group_->members.size()) {
    fail("{}: {} is not one of the group's {} ranks", parcel.is_send ? "send" : "recv", parcel.peer,
         group_->members.size());
  }
  {
    const std::lock_guard lock(mutex_);
    posted_.push_back(parcel);
    has_post_ = true;
  }
  wake();
}

void Postbox::interrupt() {
  is_interrupted_ = true;
  wake();
}

void Postbox::wake() { group_->members.segment->wake_sleepers(); }

std::vector<Postbox::Parcel> Postbox::deliver(double seconds) {
  return group_->call("send and recv", [&] {
    const Stopwatch watch;
    const auto should_return = [&] {
      return !delivered_.empty() || is_interrupted_ || watch.seconds() >= seconds;
    };
    const auto awaited = [&] { return awaited_peers(); };
    const auto poll_and_advance = [&] {
      if (Remote* remote = group_->monitor.remote()) remote->poll();
      return advance();
    };
    while (poll_and_advance() || !should_return()) {
      if (!delivered_.empty()) break;
      group_->monitor.wait_until([&] { return advance() || should_return(); }, {awaited, false});
    }
    is_interrupted_ = false;
    return std::exchange(delivered_, {});
  });
}

bool Postbox::advance() {
  if (has_post_) take_posted();
  bool has_moved = false;
  for (int peer = 0; peer < group_->members.size(); ++peer) {
    has_moved |= advance_send(peer);
    has_moved |= advance_recv(peer);
  }
  return has_moved;
}

void Postbox::take_posted() {
  const std::lock_guard lock(mutex_);
  has_post_ = false;
  for (const Parcel& parcel : std::exchange(posted_, {})) {
    if (parcel.is_send) {
      outbound_[parcel.peer].parcels.push_back(parcel);
    } else {
      receives_.push_back(parcel);
    }
  }
  strays_.remove_if([&](const Stray& stray) { return hand_over(stray); });
}

bool Postbox::advance_send(int peer) {
  Outbound& lane = outbound_[peer];
  if (lane.parcels.empty()) return false;
  if (!lane.pipe) lane.pipe = open_pipe(group_->members, group_->monitor.remote(), peer, true);
  const Parcel& parcel = lane.parcels.front();
  const int64_t before = lane.moved;
  if (lane.moved < 0) {
    Envelope envelope{parcel.tag, parcel.bytes};
    if (lane.pipe->move(reinterpret_cast<std::byte*>(&envelope), sizeof(envelope)) == 0) {
      return false;
    }
    lane.moved = 0;
  }
  lane.moved += move_rest(*lane.pipe, parcel.data, lane.moved, parcel.bytes);
  if (lane.moved < parcel.bytes || !lane.pipe->is_settled()) return lane.moved != before;
  delivered_.push_back(parcel);
  lane.parcels.pop_front();
  lane.moved = -1;
  return true;
}

bool Postbox::advance_recv(int peer) {
  Inbound& lane = inbound_[peer];
  const bool was_open = lane.is_open();
  if (!was_open) {
    const auto is_wanted = [&](const Parcel& receive) { return takes_from(receive, peer); };
    if (std::none_of(receives_.begin(), receives_.end(), is_wanted)) return false;
    if (!lane.pipe) lane.pipe = open_pipe(group_->members, group_->monitor.remote(), peer, false);
    Envelope envelope;
    if (lane.pipe->move(reinterpret_cast<std::byte*>(&envelope), sizeof(envelope)) == 0) {
      return false;
    }
    lane.parcel = claim(peer, envelope);
    if (!lane.parcel) lane.stray = {peer, envelope.tag, std::vector<std::byte>(envelope.bytes)};
    lane.moved = 0;
  }
  std::byte* data = lane.parcel ? lane.parcel->data : lane.stray->data.data();
  const int64_t bytes = lane.parcel ? lane.parcel->bytes : std::ssize(lane.stray->data);
  const int64_t moved = move_rest(*lane.pipe, data, lane.moved, bytes);
  lane.moved += moved;
  if (lane.moved < bytes) return !was_open || moved > 0;
  if (lane.parcel) {
    delivered_.push_back(*lane.parcel);
  } else if (!hand_over(*lane.stray)) {
    strays_.push_back(std::move(*lane.stray));
  }
  lane.parcel.reset();
  lane.stray.reset();
  return true;
}

std::optional<Postbox::Parcel> Postbox::claim(int peer, const Envelope& envelope) {
  const auto found = std::find_if(receives_.begin(), receives_.end(), [&](const Parcel& receive) {
    return takes_from(receive, peer) && receive.tag == envelope.tag;
  });
  if (found == receives_.end()) return std::nullopt;
  if (found->bytes != envelope.bytes) {
    group_->monitor.fail_call(
        fmt::format("rank {} sent {} bytes with tag {} but rank {} expected {}", peer,
                    envelope.bytes, envelope.tag, group_->members.rank, found->bytes));
  }
  Parcel parcel = *found;
  parcel.peer = peer;
  receives_.erase(found);
  return parcel;
}

bool Postbox::hand_over(const Stray& stray) {
  const auto parcel = claim(stray.peer, {stray.tag, std::ssize(stray.data)});
  if (!parcel) return false;
  std::copy(stray.data.begin(), stray.data.end(), parcel->data);
  delivered_.push_back(*parcel);
  return true;
}

// A receive from any peer is lost only when all have gone.
std::vector<int> Postbox::awaited_peers() const {
  const Members& members = group_->members;
  size_t gone = group_->monitor.gone_ranks().size();
  for (const int peer : members.remote) {
    if (group_->monitor.remote()->farewell_of(peer) != nullptr) ++gone;
  }
  const bool is_alone = gone + 1 == members.hosts.size();
  std::vector<int> peers;
  for (int peer = 0; peer < members.size(); ++peer) {
    const auto needs_peer = [&](const Parcel& receive) {
      return is_alone ? takes_from(receive, peer) : receive.peer == peer;
    };
    if (!outbound_[peer].parcels.empty() || inbound_[peer].is_open() ||
        std::any_of(receives_.begin(), receives_.end(), needs_peer)) {
      peers.push_back(peer);
    }
  }
  return peers;
}

}  // namespace plait
