#pragma once

namespace plait {

struct Link {
  double latency = 0;    // seconds, one way
  double bandwidth = 0;  // bytes a second, in each direction
};

// What the cost model needs to know of the hardware. A schedule's goal says which ranks share a
// host. The defaults are typical of a server core and of 25 Gbit/s Ethernet.
struct Machine {
  Link within_host{.latency = 0.2e-6, .bandwidth = 8e9};
  Link between_hosts{.latency = 20e-6, .bandwidth = 3e9};
  double memory_bandwidth = 25e9;  // bytes a second that a rank moves within its own memory
  double flops = 100e9;            // of one rank
};

}  // namespace plait
