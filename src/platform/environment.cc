#include "platform/environment.h"

#include <charconv>
#include <cstdlib>

#include "core/fail.h"

namespace plait {

std::optional<std::string> environment_text(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return std::nullopt;
  return text;
}

std::optional<int> environment_integer(const char* name) {
  const auto text = environment_text(name);
  if (!text) return std::nullopt;
  int value = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, value);
  if (error != std::errc() || stop != end) {
    fail("the environment variable {} must be a whole number, not '{}'", name, *text);
  }
  return value;
}

}  // namespace plait
