#include "runtime/rounds.h"

namespace plait {

Rounds::Rounds(const Members& members, Monitor& monitor)
    : members_(members), monitor_(monitor), windows_(members.size()), arrived_in_(members.size()) {
  for (const int peer : members.local) windows_[peer] = &members.window(peer);
}

void Rounds::begin(const Header* header) {
  base_ = monitor_.round() << kStepBits;
  header_ = header;
  is_posted_ = false;
  arrived_in_[members_.rank] = base_;
  if (header == nullptr) return;
  // Left alone when a call repeats, the header stays in the peers' caches.
  Header& posted = half_of(members_.rank).header;
  if (posted != *header) posted = *header;
  if (Remote* remote = monitor_.remote()) remote->exchange_headers(*header);
}

bool Rounds::look_for(int peer) {
  const Header* theirs = nullptr;
  if (windows_[peer] != nullptr) {
    if (half_of(peer).first_flag.load(std::memory_order_acquire) < base_) return false;
    theirs = &half_of(peer).header;
  } else if (header_ != nullptr) {
    theirs = monitor_.remote()->header_of(peer);
    if (theirs == nullptr || !monitor_.remote()->is_header_sent(peer)) return false;
  }
  if (header_ != nullptr && *theirs != *header_) {
    monitor_.fail_call(describe_mismatch(members_.rank, *header_, peer, *theirs));
  }
  arrived_in_[peer] = base_;
  return true;
}

std::vector<int> Rounds::missing_or(int blocked_on) {
  std::vector<int> missing;
  for (int peer = 0; peer < members_.size(); ++peer) {
    if (!has_arrived(peer)) missing.push_back(peer);
  }
  return missing.empty() ? std::vector{blocked_on} : missing;
}

void Rounds::end() {
  post();
  for (int peer = 0; peer < members_.size(); ++peer) {
    if (!has_arrived(peer)) wait_until([&] { return has_arrived(peer); }, peer);
  }
  monitor_.finish_round();
}

}  // namespace plait
