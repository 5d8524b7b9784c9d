#pragma once

#include <sys/random.h>

#include <cstdint>

#include "core/fail.h"

namespace plait {

// From the system, so that names made of them differ between processes and after a fork.
inline uint64_t random_bits() {
  uint64_t bits = 0;
  if (getrandom(&bits, sizeof(bits), 0) != sizeof(bits)) fail_system("get random bytes");
  return bits;
}

}  // namespace plait
