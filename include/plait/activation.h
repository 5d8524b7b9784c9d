#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

// gelu is the erf form. For swiglu and geglu a weight holds the gate's rows, then the up
// projection's, and the result is silu or gelu of the gate, times up.
enum class Activation : uint8_t { none, relu, silu, gelu, gelu_tanh, swiglu, geglu };

std::string_view name_of(Activation activation);

// Throws for an unknown name, and lists the known ones.
Activation parse_activation(std::string_view name);

constexpr bool is_gated(Activation activation) {
  return activation == Activation::swiglu || activation == Activation::geglu;
}

}  // namespace plait
