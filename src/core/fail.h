#pragma once

#include <fmt/core.h>

#include <string_view>

#include "plait/error.h"
#include "plait/tensor.h"

namespace plait {

[[noreturn]] void throw_formatted(fmt::string_view format, fmt::format_args args);

// Throws an Error. Cold and out of line, so a check costs a hot path only its branch.
template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw_formatted(format, fmt::make_format_args(args...));
}

// Throws "could not <action>: <errno's text>".
[[noreturn]] void fail_system(std::string_view action);

}  // namespace plait
