#include "platform/topology.h"

#include <hwloc.h>

#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "core/arithmetic.h"
#include "core/fail.h"

namespace plait {
namespace {

using Handle = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap new_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

Handle load(const std::string& synthetic) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) fail_system("start hwloc");
  Handle handle(raw, hwloc_topology_destroy);
  if (!synthetic.empty() && hwloc_topology_set_synthetic(raw, synthetic.c_str()) != 0) {
    fail("'{}' is not a synthetic topology that hwloc can read", synthetic);
  }
  // Otherwise hwloc visits every CPU of the host, those of other ranks too.
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(raw) != 0) fail_system("read the machine's topology");
  return handle;
}

hwloc_topology_t host_handle() {
  static const hwloc_topology_t handle = load("").release();
  return handle;
}

int64_t cache_above(hwloc_topology_t handle, hwloc_obj_t cpu, hwloc_obj_type_t level) {
  const hwloc_obj* cache = hwloc_get_ancestor_obj_by_type(handle, level, cpu);
  return cache != nullptr ? static_cast<int64_t>(cache->attr->cache.size) : 0;
}

Topology describe(hwloc_topology_t handle, hwloc_const_cpuset_t allowed) {
  Topology topology;
  const hwloc_obj* last_core = nullptr;
  hwloc_obj_t cpu = nullptr;
  while ((cpu = hwloc_get_next_obj_inside_cpuset_by_type(handle, allowed, HWLOC_OBJ_PU, cpu))) {
    if (topology.cores.empty()) {
      topology.l1_bytes = cache_above(handle, cpu, HWLOC_OBJ_L1CACHE);
      topology.l2_bytes = cache_above(handle, cpu, HWLOC_OBJ_L2CACHE);
      topology.l3_bytes = cache_above(handle, cpu, HWLOC_OBJ_L3CACHE);
      hwloc_obj_t package = hwloc_get_ancestor_obj_by_type(handle, HWLOC_OBJ_PACKAGE, cpu);
      const char* model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : nullptr;
      topology.cpu_model = model != nullptr ? model : "unknown";
    }
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(handle, HWLOC_OBJ_CORE, cpu);
    if (core == nullptr || core != last_core) {
      topology.cores.push_back({.node = std::max(0, hwloc_bitmap_first(cpu->nodeset))});
    }
    last_core = core;
    topology.cores.back().cpus.push_back(static_cast<int>(cpu->os_index));
  }
  return topology;
}

hwloc_const_cpuset_t process_cpus() {
  static const hwloc_const_cpuset_t cpus = [] {
    Bitmap bound = new_bitmap();
    if (hwloc_get_cpubind(host_handle(), bound.get(), HWLOC_CPUBIND_PROCESS) != 0) {
      hwloc_bitmap_fill(bound.get());
    }
    return bound.release();
  }();
  return cpus;
}

Bitmap cpus_of(std::span<const Core> cores, std::optional<int> node = std::nullopt) {
  Bitmap cpus = new_bitmap();
  for (const Core& core : cores) {
    if (node && core.node != *node) continue;
    for (const int cpu : core.cpus) hwloc_bitmap_set(cpus.get(), cpu);
  }
  return cpus;
}

std::vector<Core>& known_cores_of_thread() {
  thread_local std::vector<Core> cores;
  return cores;
}

std::vector<Core> part_of(const std::vector<Core>& cores, int64_t part, int64_t parts) {
  const auto count = std::ssize(cores);
  if (parts > count) return {cores[part * count / parts]};
  const Range range = split(count, parts, part);
  return {cores.begin() + range.begin, cores.begin() + range.end};
}

}  // namespace

const Topology& host_topology() {
  static const Topology topology = describe(host_handle(), process_cpus());
  return topology;
}

Topology synthetic_topology(const std::string& description) {
  const Handle handle = load(description);
  return describe(handle.get(), hwloc_topology_get_topology_cpuset(handle.get()));
}

std::vector<Core> share_of_cores(const Topology& topology, int rank, int ranks) {
  std::map<int, std::vector<Core>> nodes;
  for (const Core& core : topology.cores) nodes[core.node].push_back(core);
  // A step is as slow as its slowest rank, so equal shares come before whole nodes.
  const auto node_count = std::ssize(nodes);
  const bool nodes_are_equal = std::all_of(nodes.begin(), nodes.end(), [&](const auto& node) {
    return node.second.size() * nodes.size() == topology.cores.size();
  });
  if (!nodes_are_equal || ranks % node_count != 0) return part_of(topology.cores, rank, ranks);
  const int64_t per_node = ranks / node_count;
  return part_of(std::next(nodes.begin(), rank / per_node)->second, rank % per_node, per_node);
}

void bind_to(const std::vector<Core>& cores) {
  const Bitmap cpus = cpus_of(cores);
  known_cores_of_thread() = cores;
  hwloc_set_cpubind(host_handle(), cpus.get(), HWLOC_CPUBIND_THREAD);
  // Not strict: a rank whose nodes are full takes memory from the others.
  if (hwloc_get_nbobjs_by_type(host_handle(), HWLOC_OBJ_NUMANODE) > 1) {
    hwloc_set_membind(host_handle(), cpus.get(), HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_THREAD);
  }
}

std::span<const Core> cores_of_thread() {
  std::vector<Core>& cores = known_cores_of_thread();
  if (cores.empty()) {
    const Bitmap bound = new_bitmap();
    if (hwloc_get_cpubind(host_handle(), bound.get(), HWLOC_CPUBIND_THREAD) == 0) {
      cores = describe(host_handle(), bound.get()).cores;
    }
    if (cores.empty()) cores = host_topology().cores;
  }
  return cores;
}

void keep_to_node(std::span<const Core> cores, int node) {
  thread_local int kept_to = -1;
  if (std::exchange(kept_to, node) == node) return;
  hwloc_set_cpubind(host_handle(), cpus_of(cores, node).get(), HWLOC_CPUBIND_THREAD);
}

void move_to_node(void* data, int64_t bytes, int node) {
  const Bitmap nodes = new_bitmap();
  hwloc_bitmap_set(nodes.get(), node);
  hwloc_set_area_membind(host_handle(), data, bytes, nodes.get(), HWLOC_MEMBIND_BIND,
                         HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_MIGRATE);
}

int usable_cores() {
  const auto cores = std::ssize(host_topology().cores);
  int64_t quota = 0;
  int64_t period = 0;
  const bool limited = !!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period);
  return static_cast<int>(limited ? std::clamp<int64_t>(quota / period, 1, cores) : cores);
}

bool is_bound() {
  const hwloc_const_cpuset_t host_cpus = hwloc_topology_get_topology_cpuset(host_handle());
  return hwloc_bitmap_isincluded(host_cpus, process_cpus()) == 0;
}

}  // namespace plait
