#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace plait {

struct Core {
  std::vector<int> cpus;  // the operating system's numbers for its hardware threads
  int node = 0;           // and for its NUMA node
};

struct Topology {
  std::string cpu_model;
  std::vector<Core> cores;  // neighbours are adjacent
  // Data caches as one core sees them; 0 where unknown.
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  int64_t l3_bytes = 0;
};

// This host, cut down to the cores that the process may use. Read once.
const Topology& host_topology();

// A made-up host, from one of hwloc's synthetic descriptions: "pack:2 [numa] core:4 pu:2".
Topology synthetic_topology(const std::string& description);

// The cores of one of `ranks` ranks. Ranks keep to one NUMA node each where the nodes divide
// them, and share cores only where there are more ranks than cores.
std::vector<Core> share_of_cores(const Topology& topology, int rank, int ranks);

// Binds the calling thread, and all that it starts later, to the cores and prefers their memory.
// Where the system forbids that, the thread stays as it was.
void bind_to(const std::vector<Core>& cores);

// The cores that the calling thread may use, as of its first call or its last bind_to.
std::span<const Core> cores_of_thread();

// Confines the calling thread to those of the cores that are on the node. A repeat costs nothing.
void keep_to_node(std::span<const Core> cores, int node);

// Moves memory to a node, where the system allows it, and has its untouched pages made there.
void move_to_node(void* data, int64_t bytes, int node);

// The cores that the process may use, lowered to its container's CPU quota.
int usable_cores();

// Whether the process is confined to a part of its host.
bool is_bound();

}  // namespace plait
