#pragma once

#include <nanobind/nanobind.h>

#include "linear_arguments.h"
#include "plait/error.h"
#include "plait/group.h"
#include "plait/launch.h"

namespace plait::python {

namespace nb = nanobind;

// Converts a call's arguments. If they are bad, the other ranks hear of it, as they would of any
// that the library refuses.
template <typename Convert>
auto converted(const Group& group, std::string_view operation, const Convert& convert) {
  std::string message;
  try {
    return convert();
  } catch (const Error& error) {
    message = error.what();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    message = std::string(operation) + ": " + nb::repr(error.value()).c_str();
  }
  const nb::gil_scoped_release release;
  group.refuse(message);
}

// A collective's keyword arguments. A null handle is one that it does not have.
struct CollectiveKeywords {
  nb::handle root;
  nb::handle op;
  nb::handle counts;
  nb::handle send_counts;
  nb::handle recv_counts;
  nb::handle out_dtype;
  nb::handle out;
  nb::handle algorithm;
};

// Those, converted. It must stay where it was made.
struct CollectiveCall {
  CollectiveCall(std::string_view name, nb::handle x, const CollectiveKeywords& keywords);
  CollectiveCall(const CollectiveCall&) = delete;
  CollectiveCall& operator=(const CollectiveCall&) = delete;

  Array x;
  std::optional<Array> out;
  int root = 0;
  std::vector<int64_t> counts;
  std::vector<int64_t> send_counts;
  std::vector<int64_t> recv_counts;
  CollectiveOptions options;
};

inline bool is_given(nb::handle keyword) { return keyword && !keyword.is_none(); }

// With these, Ctrl-C ends a wait.
GroupOptions options_for(std::string_view operation, nb::handle timeout);

void bind_collectives(nb::class_<Group>& group);
void bind_layers(nb::class_<Group>& group);
void bind_sharding(nb::module_& module, nb::class_<Group>& group);
void bind_plans(nb::module_& module, nb::class_<Group>& group);
void bind_launch(nb::module_& module);

}  // namespace plait::python
