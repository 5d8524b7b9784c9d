#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plait/transport.h"
#include "runtime/patience.h"
#include "runtime/shm/heap.h"
#include "runtime/shm/segment.h"

namespace plait {

// Who is in a group, and how this rank reaches them.
struct Members {
  // `hosts` has a number for each rank.
  Members(int rank, std::vector<int> hosts);

  int size() const { return static_cast<int>(hosts.size()); }
  bool is_local(int peer) const { return index_on_host[peer] >= 0; }
  Window& window(int peer) const { return segment->window(index_on_host[peer]); }

  int rank;
  std::vector<int> hosts;
  std::vector<int> local;  // the ranks of this host, this one too
  std::vector<int> remote;
  std::vector<int> index_on_host;  // -1 for a remote rank

  std::shared_ptr<Segment> segment;
  std::shared_ptr<Transport> transport;  // only with remote ranks
  // Where the ranks are threads of one process, these two are empty.
  std::shared_ptr<Heap> heap;
  Descriptor lifeline;
};

// "rank 2", or "ranks 1, 2 and 5".
std::string name_ranks(const std::vector<int>& ranks);

}  // namespace plait
