#include "plait/launch.h"

#include <nanobind/stl/string.h>
#include <unistd.h>

#include "convert.h"
#include "core/fail.h"
#include "group.h"
#include "transport.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using nb::handle;

nb::object init_group(handle timeout) {
  static handle known;
  static int64_t known_in = 0;
  const GroupOptions options = options_for("init", timeout);
  const Group group = without_gil([&] { return init(options); });
  if (!known || known_in != getpid()) {
    known = nb::cast(group).release();
    known_in = getpid();
  }
  return nb::borrow(known);
}

nb::list spawn_ranks(handle count, handle function, handle timeout) {
  const int ranks = to_int(count, "spawn", "ranks");
  if (PyCallable_Check(function.ptr()) == 0) {
    fail("spawn: fn must be callable, not {}", nb::inst_name(function).c_str());
  }
  const GroupOptions options = options_for("spawn", timeout);
  nb::dict by_rank;
  const auto body = [&](const Group& group) {
    const nb::gil_scoped_acquire gil;
    by_rank[nb::int_(group.rank())] = function(Group(group));
  };
  without_gil([&] { spawn(ranks, body, options); });
  nb::list results;
  for (int rank = 0; rank < ranks; ++rank) results.append(by_rank[nb::int_(rank)]);
  return results;
}

Group connect_group(handle rank, handle size, handle job, handle hosts, handle transport,
                    handle timeout) {
  Membership membership{to_int(rank, "connect", "rank"), to_int(size, "connect", "size"),
                        std::string(to_text(job, "connect", "job"))};
  if (!hosts.is_none()) {
    for (const handle host : hosts) {
      membership.hosts.emplace_back(to_text(host, "connect", "a host"));
    }
  }
  if (!transport.is_none()) membership.transport = to_transport(transport);
  const GroupOptions options = options_for("connect", timeout);
  return without_gil([&] { return connect(membership, options); });
}

}  // namespace

GroupOptions options_for(std::string_view operation, handle timeout) {
  GroupOptions options{.timeout = std::nullopt};
  if (!timeout.is_none()) options.timeout = to_number(timeout, operation, "timeout");
  const auto main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  options.check_interrupt = [main_thread] {
    if (PyThread_get_thread_ident() != main_thread) return;  // no other handles signals
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  return options;
}

void bind_launch(nb::module_& module) {
  const auto timeout = "timeout"_a.none() = GroupOptions().timeout.value();
  module.def("init", init_group, timeout,
             "The group that `plait run`, torchrun or mpirun started; alone, a group of one.");
  module.def("spawn", spawn_ranks, "ranks"_a.none(), "fn"_a.none(), timeout,
             "Run fn(group) on ranks that are threads, and return their results in rank order.");
  module.def("connect", connect_group, "rank"_a.none(), "size"_a.none(), "job"_a.none(),
             optional_arg("hosts"), optional_arg("transport"), timeout,
             "Form a group of processes that a launcher of your own has started.");
  module.def("host_identity", host_identity, "Equal for processes that can share memory.");
}

}  // namespace plait::python
