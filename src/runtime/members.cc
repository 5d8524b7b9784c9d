#include "runtime/members.h"

namespace plait {

Members::Members(int rank, std::vector<int> hosts) : rank(rank), hosts(std::move(hosts)) {
  for (int peer = 0; peer < size(); ++peer) {
    const bool is_here = this->hosts[peer] == this->hosts[rank];
    index_on_host.push_back(is_here ? static_cast<int>(local.size()) : -1);
    (is_here ? local : remote).push_back(peer);
  }
}

std::string name_ranks(const std::vector<int>& ranks) {
  std::string names = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (i > 0) names += i + 1 == ranks.size() ? " and " : ", ";
    names += std::to_string(ranks[i]);
  }
  return names;
}

}  // namespace plait
