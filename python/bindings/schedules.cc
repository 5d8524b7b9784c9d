#include "schedules.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "convert.h"
#include "core/fail.h"
#include "core/names.h"
#include "module.h"
#include "plait/formats.h"
#include "plait/msccl.h"
#include "schedule/text.h"

namespace plait::python {
namespace {

// The attributes in which a schedule keeps its proofs: out of place, and in place.
constexpr std::array<const char*, 2> kProofNames{"_proof", "_proof_in_place"};

Schedule& edit(nb::handle schedule) {
  for (const char* name : kProofNames) nb::setattr(schedule, name, nb::none());
  return nb::cast<Schedule&>(schedule);
}

// Names a queue, as a pointer would dangle once its rank gets another.
struct QueueHandle {
  Queue& get() const { return edit(schedule).queue(rank, index); }

  nb::object schedule;
  int rank;
  int index;
};

Slice to_slice(nb::handle object, std::string_view operation) {
  if (!nb::isinstance<Slice>(object)) {
    fail("{}: expected a plait.Slice, not {}", operation, nb::inst_name(object).c_str());
  }
  return nb::cast<Slice>(object);
}

std::vector<Slice> to_slices(nb::handle object, std::string_view operation) {
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    return {to_slice(object, operation)};
  }
  std::vector<Slice> slices;
  for (const nb::handle item : object) slices.push_back(to_slice(item, operation));
  return slices;
}

Slice part_of(const Slice& slice, nb::handle key) {
  if (slice.buffer == Buffer::message) fail("Slice: a message has no parts");
  if (nb::isinstance<nb::slice>(key)) {
    const auto [start, stop, step, length] = nb::borrow<nb::slice>(key).compute(slice.count);
    if (step != 1) fail("Slice: chunks are consecutive, so the step is 1, not {}", step);
    return slice.at(static_cast<int>(start), static_cast<int>(length));
  }
  const int index = to_int(key, "Slice", "index");
  if (index < -slice.count || index >= slice.count) {
    fail("Slice: {} has no chunk {}", describe(slice), index);
  }
  return slice.at(index < 0 ? index + slice.count : index);
}

void bind_slice(nb::module_& module) {
  nb::class_<Slice>(module, "Slice", "Consecutive chunks of a rank's buffer, or one message.")
      .def_ro("rank", &Slice::rank)
      .def_prop_ro("buffer", [](const Slice& slice) { return name_of(slice.buffer); })
      .def_ro("index", &Slice::index)
      .def_ro("count", &Slice::count)
      .def("__len__", [](const Slice& slice) { return slice.count; })
      .def("__getitem__", &part_of, nb::arg("key").none())
      .def("__iter__",
           [](const Slice& slice) {
             nb::list chunks;
             for (int i = 0; i < slice.count; ++i) chunks.append(part_of(slice, nb::int_(i)));
             return nb::iter(chunks);
           })
      .def("__repr__", [](const Slice& slice) { return describe(slice); });
  module.def(
      "message",
      [](nb::handle peer, nb::handle count, nb::handle channel) {
        const int chunks = to_int(count, "message", "count");
        if (chunks < 0) fail("message: count {} is negative", chunks);
        return message(to_int(peer, "message", "peer"), chunks,
                       to_int(channel, "message", "channel"));
      },
      nb::arg("peer").none(), nb::arg("count") = 1, nb::arg("channel") = 0,
      "The next message from a peer, as a source, or to it, as a destination.");
}

void bind_queue(nb::module_& module) {
  nb::class_<QueueHandle> type(module, "Queue", "Tasks that run one after another.");
  for (const auto& [name, add] : {std::pair("send", &Queue::send), {"recv", &Queue::recv}}) {
    type.def(
        name,
        [name = name, add = add](const QueueHandle& queue, nb::handle chunks, nb::handle peer,
                                 nb::handle channel) {
          (queue.get().*add)(to_slice(chunks, name), to_int(peer, name, "peer"),
                             to_int(channel, name, "channel"));
          return queue;
        },
        nb::arg("chunks").none(), nb::arg("peer").none(), nb::arg("channel") = 0);
  }
  for (const auto& [name, add] :
       {std::pair("reduce", &Queue::reduce), {"matmul", &Queue::matmul}}) {
    type.def(
        name,
        [name = name, add = add](const QueueHandle& queue, nb::handle sources,
                                 nb::handle destinations, nb::handle epilogue) {
          (queue.get().*add)(to_slices(sources, name), to_slices(destinations, name),
                             static_cast<bool>(nb::bool_(epilogue)));
          return queue;
        },
        nb::arg("sources").none(), nb::arg("destinations").none(), nb::arg("epilogue") = false);
  }
  type.def(
      "copy",
      [](const QueueHandle& queue, nb::handle source, nb::handle destinations) {
        queue.get().copy(to_slice(source, "copy"), to_slices(destinations, "copy"));
        return queue;
      },
      nb::arg("source").none(), nb::arg("destinations").none());
  type.def(
      "signal",
      [](const QueueHandle& queue, nb::handle tag) {
        queue.get().signal(to_int(tag, "signal", "tag"));
        return queue;
      },
      nb::arg("tag").none());
  type.def(
      "wait",
      [](const QueueHandle& queue, nb::handle peer, nb::handle tag) {
        queue.get().wait(to_int(peer, "wait", "peer"), to_int(tag, "wait", "tag"));
        return queue;
      },
      nb::arg("peer").none(), nb::arg("tag").none());
}

void construct(Schedule* self, nb::handle operation, nb::handle ranks, const nb::kwargs& options) {
  Goal goal = to_goal(operation, ranks, options, "Schedule", {"name", "fifo_depth"});
  Schedule schedule(std::move(goal));
  if (options.contains("name")) schedule.name = to_text(options["name"], "Schedule", "name");
  if (options.contains("fifo_depth")) {
    schedule.fifo_depth = to_int(options["fifo_depth"], "Schedule", "fifo_depth");
  }
  new (self) Schedule(std::move(schedule));
}

Slice add_scratch(nb::handle self, nb::handle rank, nb::handle like, nb::handle format) {
  const int owner = to_int(rank, "add_scratch", "rank");
  const Slice model = to_slice(like, "add_scratch");
  if (format.is_none()) return edit(self).add_scratch(owner, model);
  const int index = index_of_name("format", to_text(format, "add_scratch", "format"), kFormatNames);
  return edit(self).add_scratch(owner, model, static_cast<Format>(index));
}

void bind_schedule(nb::module_& module) {
  nb::class_<Schedule> type(module, "Schedule", nb::dynamic_attr(),
                            "One round of a distributed operation: every rank's queues of tasks.");
  type.def("__init__", &construct, nb::arg("operation").none(), nb::arg("ranks").none(),
           nb::arg("options"))
      .def_prop_ro("name", [](const Schedule& self) { return printable(self.name); })
      .def_prop_ro("operation", [](const Schedule& self) { return name_of(self.goal.operation); })
      .def_prop_ro("ranks", [](const Schedule& self) { return self.goal.ranks; })
      .def_prop_ro("root", [](const Schedule& self) { return self.goal.root; })
      .def_prop_ro("in_place", [](const Schedule& self) { return self.goal.in_place; })
      .def_prop_ro("chunks_per_block",
                   [](const Schedule& self) { return self.goal.chunks_per_block; })
      .def("add_scratch", &add_scratch, nb::arg("rank").none(), nb::arg("like").none(),
           optional_arg("format"), "New scratch chunks, with the extents of `like`.")
      .def(
          "queue",
          [](nb::handle self, nb::handle rank, nb::handle index) {
            QueueHandle queue{nb::borrow(self), to_int(rank, "queue", "rank"),
                              to_int(index, "queue", "index")};
            queue.get();
            return queue;
          },
          nb::arg("rank").none(), nb::arg("index") = 0, "A rank's queue, made on first use.")
      .def("to_json", &to_json)
      .def("to_msccl_xml", &to_msccl_xml)
      .def("__repr__", [](const Schedule& self) {
        return fmt::format("<plait.Schedule '{}': {} on {} ranks>", printable(self.name),
                           name_of(self.goal.operation), self.goal.ranks);
      });
  for (const auto& [name, get] :
       {std::pair("input", &Schedule::input), {"output", &Schedule::output}}) {
    type.def(
        name,
        [name = name, get = get](const Schedule& self, nb::handle rank) {
          return (self.*get)(to_int(rank, name, "rank"));
        },
        nb::arg("rank").none());
  }
}

}  // namespace

const Schedule& to_schedule(nb::handle object, std::string_view operation) {
  if (!nb::isinstance<Schedule>(object) || !nb::inst_ready(object)) {
    fail("{}: schedule must be a plait.Schedule, not {}", operation, nb::inst_name(object).c_str());
  }
  return nb::cast<const Schedule&>(object);
}

ProvedSchedule proved(nb::handle schedule, bool in_place, std::string_view operation) {
  const Schedule& source = to_schedule(schedule, operation);
  in_place = in_place || (source.goal.in_place && !source.usage.either_placement);
  const char* name = kProofNames[in_place ? 1 : 0];
  const nb::object kept = nb::getattr(schedule, name, nb::none());
  if (nb::isinstance<ProvedSchedule>(kept)) return nb::cast<ProvedSchedule>(kept);
  Schedule placed = source;
  placed.goal.in_place = in_place;
  ProvedSchedule proof = prove(std::move(placed));
  nb::setattr(schedule, name, nb::cast(proof, nb::rv_policy::copy));
  return proof;
}

Goal to_goal(nb::handle operation, nb::handle ranks, const nb::kwargs& options,
             std::string_view caller, std::initializer_list<std::string_view> others) {
  Goal goal{.operation = parse_operation(to_text(operation, caller, "operation")),
            .ranks = to_int(ranks, caller, "ranks")};
  const std::array numbers{&goal.chunks_per_block, &goal.root, &goal.team};
  const std::array flags{&goal.in_place, &goal.uniform, &goal.shared_arrays, &goal.gather_inner};
  std::vector<std::string_view> names{"chunks_per_block", "root",    "team",
                                      "in_place",         "uniform", "shared_arrays",
                                      "gather_inner",     "hosts"};
  names.insert(names.end(), others);
  for (const auto [key, value] : options) {
    const std::string_view name = to_text(key, caller, "an option's name");
    const size_t index = index_of_name("option", name, names);
    if (index < numbers.size()) {
      *numbers[index] = to_int(value, caller, name);
    } else if (index < numbers.size() + flags.size()) {
      *flags[index - numbers.size()] = static_cast<bool>(nb::bool_(value));
    } else if (name == "hosts" && !value.is_none()) {
      for (const int64_t host : to_integers(value, caller, name)) {
        if (!std::in_range<int>(host)) fail("{}: host {} is too large a number", caller, host);
        goal.hosts.push_back(static_cast<int>(host));
      }
    }
  }
  return goal;
}

void bind_schedules(nb::module_ module) {
  const nb::class_<ProvedSchedule> proof(module, "_Proof");
  bind_slice(module);
  bind_queue(module);
  bind_schedule(module);
  bind_schedule_tools(module);
}

}  // namespace plait::python
