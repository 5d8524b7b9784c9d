#include <algorithm>

#include "core/fail.h"
#include "plait/group.h"
#include "platform/random.h"
#include "runtime/group_state.h"
#include "runtime/shm/rendezvous.h"

namespace plait {
namespace {

constexpr Header kHeader{.options = Header::kSplit};

// Between threads, a new group's first rank shows the others its pointer to the segment. A rank
// that joins no group takes part with no members.
void share_among_threads(GroupState& parent, Members* members, int first_in_parent) {
  if (members != nullptr && members->rank == 0) {
    members->segment =
        std::make_shared<Segment>(members->size(), parent.members.segment->board().is_crowded);
  }
  const std::array own{members != nullptr ? reinterpret_cast<int64_t>(&members->segment) : 0};
  parent.monitor.begin_visit();
  const int64_t address = parent.exchange(kHeader, own)[first_in_parent];
  if (members != nullptr && members->rank != 0) {
    members->segment = *reinterpret_cast<const std::shared_ptr<Segment>*>(address);
  }
  parent.monitor.end_visit();
  parent.exchange(kHeader, own);
}

void connect_processes(GroupState& parent, Members& members, const std::vector<int>& ranks,
                       int64_t job) {
  const auto dead_ranks = [&] {
    std::vector<int> dead;
    for (const int peer : parent.monitor.gone_ranks()) {
      const auto found = std::find(ranks.begin(), ranks.end(), peer);
      if (found != ranks.end()) dead.push_back(static_cast<int>(found - ranks.begin()));
    }
    return dead;
  };
  try {
    if (!members.remote.empty()) members.transport = parent.members.transport->split(ranks);
    meet_on_host(members, fmt::format("split {:x}", job), parent.monitor.patience(), dead_ranks);
  } catch (const Error& error) {
    parent.monitor.fail_call(
        fmt::format("in the new group of {}, {}", name_ranks(ranks), error.what()));
  }
}

std::optional<Group> split_group(GroupState& parent, int64_t color) {
  const std::array own{color, static_cast<int64_t>(random_bits())};
  const std::span<const int64_t> all = parent.exchange(kHeader, own);
  const bool are_threads = !parent.members.heap;
  if (color < 0) {
    if (are_threads) share_among_threads(parent, nullptr, 0);
    return std::nullopt;
  }
  std::vector<int> ranks;
  std::vector<int> hosts;
  int rank = 0;
  for (int peer = 0; peer < parent.members.size(); ++peer) {
    if (all[2 * peer] != color) continue;
    if (peer < parent.members.rank) ++rank;
    ranks.push_back(peer);
    hosts.push_back(parent.members.hosts[peer]);
  }
  Members members(rank, hosts);
  if (are_threads) {
    share_among_threads(parent, &members, ranks.front());
  } else {
    connect_processes(parent, members, ranks, all[2 * ranks.front() + 1]);
  }
  // A thread that ends leaves all its groups, whoever still holds them.
  auto state = GroupState::make(std::move(members), parent.monitor.patience());
  if (are_threads) parent.add_child(state);
  return Group(std::move(state));
}

}  // namespace

std::optional<Group> Group::split(int64_t color) const {
  return state_->call("split", [&] { return split_group(*state_, color); });
}

}  // namespace plait
