#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "plait/verify.h"

namespace plait::python {

namespace nb = nanobind;

// The schedule inside a plait.Schedule. Throws for any other object.
const Schedule& to_schedule(nb::handle object, std::string_view operation);

// A proof of a plait.Schedule for a call that is in place or not, kept until the schedule is next
// edited. A schedule that allows only calls in place is proved in place either way, so look at
// the proof's goal. Needs the GIL.
ProvedSchedule proved(nb::handle schedule, bool in_place, std::string_view operation);

// A goal from keywords named as its fields. The caller reads the `others` itself.
Goal to_goal(nb::handle operation, nb::handle ranks, const nb::kwargs& options,
             std::string_view caller, std::initializer_list<std::string_view> others = {});

// The verifier, the readers, the built-in algorithms and the trace.
void bind_schedule_tools(nb::module_& module);

}  // namespace plait::python
