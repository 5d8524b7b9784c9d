#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "core/fail.h"
#include "core/names.h"
#include "plait/algorithms.h"
#include "plait/formats.h"
#include "plait/trace.h"
#include "schedules.h"

namespace plait::python {
namespace {

void bind_report(nb::module_& module) {
  nb::class_<Note>(module, "Note", "A task that has a part in a finding.")
      .def_prop_ro("rank", [](const Note& note) { return note.task.rank; })
      .def_prop_ro("queue", [](const Note& note) { return note.task.queue; })
      .def_ro("step", &Note::label)
      .def_ro("line", &Note::line)
      .def("__repr__", [](const Note& note) { return describe(note); });
  nb::class_<Finding>(module, "Finding", "A fault in a schedule.")
      .def_prop_ro("kind", [](const Finding& finding) { return name_of(finding.kind); })
      .def_ro("message", &Finding::message)
      .def_ro("notes", &Finding::notes)
      .def_ro("repeats", &Finding::repeats)
      .def("__repr__", [](const Finding& finding) { return describe(finding); });
  nb::class_<Report>(module, "Report", "What the verifier found. It is true if there is no fault.")
      .def_prop_ro("ok", &Report::ok)
      .def_ro("findings", &Report::findings)
      .def_ro("warnings", &Report::warnings)
      .def_ro("canonical", &Report::canonical)
      .def("__bool__", &Report::ok)
      .def("__repr__", [](const Report& report) {
        const std::string text = describe(report);
        return !report.ok() ? text : text.empty() ? "ok" : text + "\nok";
      });
  module.def(
      "verify",
      [](nb::handle schedule) {
        // A copy, as another thread may edit the original.
        const Schedule copy = to_schedule(schedule, "verify");
        const nb::gil_scoped_release release;
        return verify(copy);
      },
      nb::arg("schedule").none(), "Check a schedule for deadlocks, races and wrong results.");
}

using Reader = ScheduleFile (*)(const std::string&, const ReadOptions&);

Schedule read(Reader reader, const std::string& source, nb::handle collective, nb::handle root,
              std::string_view caller) {
  ReadOptions options;
  if (!collective.is_none()) {
    options.collective = parse_operation(to_text(collective, caller, "collective"));
  }
  if (!root.is_none()) options.root = to_int(root, caller, "root");
  ScheduleFile file = [&] {
    const nb::gil_scoped_release release;
    return reader(source, options);
  }();
  for (const std::string& warning : file.warnings) {
    nb::module_::import_("warnings").attr("warn")(warning);
  }
  return std::move(file.schedule);
}

std::string to_path(nb::handle path) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&bytes)) == 0) {
    PyErr_Clear();
    fail("load_schedule: {} is not a path", nb::repr(path).c_str());
  }
  return nb::steal<nb::bytes>(bytes).c_str();
}

void bind_readers(nb::module_& module) {
  module.def(
      "load_schedule",
      [](nb::handle path, nb::handle collective, nb::handle root) {
        return read(load_schedule, to_path(path), collective, root, "load_schedule");
      },
      nb::arg("path").none(), optional_arg("collective"), optional_arg("root"),
      "Read a file of MSCCL XML or Plait's JSON.");
  module.def(
      "parse_schedule",
      [](nb::handle text, nb::handle collective, nb::handle root) {
        const Reader parse = [](const std::string& source, const ReadOptions& options) {
          return parse_schedule(source, options);
        };
        return read(parse, std::string(to_text(text, "parse_schedule", "text")), collective, root,
                    "parse_schedule");
      },
      nb::arg("text").none(), optional_arg("collective"), optional_arg("root"),
      "Read a string of MSCCL XML or Plait's JSON.");
}

void bind_algorithms(nb::module_& module) {
  module.def(
      "algorithms_for",
      [](nb::handle operation, nb::handle ranks, const nb::kwargs& goal) {
        return algorithms_for(to_goal(operation, ranks, goal, "algorithms_for"));
      },
      nb::arg("operation").none(), nb::arg("ranks").none(), nb::arg("goal"),
      "The names of the built-in algorithms that can reach a goal.");
  module.def(
      "make_schedule",
      [](nb::handle operation, nb::handle ranks, nb::handle algorithm, const nb::kwargs& goal) {
        return make_schedule(to_goal(operation, ranks, goal, "make_schedule"),
                             to_text(algorithm, "make_schedule", "algorithm"));
      },
      nb::arg("operation").none(), nb::arg("ranks").none(), nb::arg("algorithm").none(),
      nb::arg("goal"), "A built-in algorithm's schedule.");
}

void construct_trace(Trace* self, nb::handle schedule, const nb::kwargs& given) {
  constexpr std::array<std::string_view, 9> kNames{"latency",
                                                   "bandwidth",
                                                   "network_latency",
                                                   "network_bandwidth",
                                                   "memory_bandwidth",
                                                   "flops",
                                                   "matmul_flops",
                                                   "bytes",
                                                   "hosts"};
  TraceOptions options;
  Machine& machine = options.machine;
  const std::array rates{&machine.within_host.latency,   &machine.within_host.bandwidth,
                         &machine.between_hosts.latency, &machine.between_hosts.bandwidth,
                         &machine.memory_bandwidth,      &machine.flops,
                         &options.matmul_flops};
  for (const auto [key, value] : given) {
    const std::string_view name = to_text(key, "Trace", "an option's name");
    const size_t index = index_of_name("option", name, kNames);
    if (index < rates.size()) *rates[index] = to_number(value, "Trace", name);
    if (name == "bytes") options.bytes = to_integer(value, "Trace", name);
    if (name == "hosts") options.hosts = to_int(value, "Trace", name);
  }
  Schedule copy = to_schedule(schedule, "Trace");
  const nb::gil_scoped_release release;
  new (self) Trace(std::move(copy), options);
}

}  // namespace

void bind_schedule_tools(nb::module_& module) {
  bind_report(module);
  bind_readers(module);
  bind_algorithms(module);
  nb::class_<Trace>(module, "Trace", "A schedule's predicted timeline on a described machine.")
      .def("__init__", &construct_trace, nb::arg("schedule").none(), nb::arg("options"))
      .def_prop_ro("seconds", &Trace::seconds)
      .def_prop_ro("report", &Trace::report)
      .def("html", &Trace::html)
      .def("chrome_json", &Trace::chrome_json);
}

}  // namespace plait::python
