#pragma once

#include "core/fail.h"
#include "plait/launch.h"
#include "runtime/patience.h"

namespace plait {

inline Patience patience_of(std::string_view operation, const GroupOptions& options) {
  if (options.timeout && !(*options.timeout > 0)) {
    fail("{}: timeout must be a positive number of seconds, or none; not {}", operation,
         *options.timeout);
  }
  Patience patience{options.timeout};
  if (options.check_interrupt) patience.check = options.check_interrupt;
  return patience;
}

}  // namespace plait
