#pragma once

#include <stdexcept>

namespace plait {

// Every failure that Plait reports. The message names the operation, the argument and the values.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace plait
