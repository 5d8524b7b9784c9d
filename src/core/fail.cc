#include "core/fail.h"

#include <cerrno>
#include <system_error>

namespace plait {

void throw_formatted(fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::vformat(format, args));
}

void fail_system(std::string_view action) {
  const int code = errno;
  fail("could not {}: {}", action, std::generic_category().message(code));
}

}  // namespace plait
