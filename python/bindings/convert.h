#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "plait/tensor.h"

// Arguments arrive as plain handles and are converted here, so that a bad one is a plait.Error
// that begins with "<operation>: <argument>".

namespace plait::python {

namespace nb = nanobind;

int64_t to_integer(nb::handle object, std::string_view operation, std::string_view argument);
int to_int(nb::handle object, std::string_view operation, std::string_view argument);
double to_number(nb::handle object, std::string_view operation, std::string_view argument);
// Good while the object lives.
std::string_view to_text(nb::handle object, std::string_view operation, std::string_view argument);

// A name, as `parse` reads it.
template <typename Parse>
auto to_named(nb::handle object, std::string_view operation, std::string_view argument,
              const Parse& parse) {
  const std::string_view name = to_text(object, operation, argument);
  try {
    return parse(name);
  } catch (const Error& error) {
    fail("{}: {}", operation, error.what());
  }
}

// A sequence or array of integers. Nested ones are flattened row by row.
std::vector<int64_t> to_integers(nb::handle object, std::string_view operation,
                                 std::string_view argument);

// NumPy's dtype, torch's or a name. Nothing for None.
std::optional<DType> to_dtype(nb::handle object, std::string_view operation,
                              std::string_view argument);

// The module, if the program has imported it, or else a null handle.
nb::handle loaded_module(const char* name);

// A keyword that defaults to None.
inline auto optional_arg(const char* name) { return nb::arg(name) = nb::none(); }

}  // namespace plait::python
