#include "plait/activation.h"

#include <array>

#include "core/names.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, 7> kNames{"none",      "relu",   "silu", "gelu",
                                                 "gelu_tanh", "swiglu", "geglu"};

}  // namespace

std::string_view name_of(Activation activation) { return kNames[static_cast<size_t>(activation)]; }

Activation parse_activation(std::string_view name) {
  return static_cast<Activation>(index_of_name("activation", name, kNames));
}

}  // namespace plait
