#include "convert.h"
#include "core/fail.h"
#include "group.h"
#include "schedules.h"

namespace plait::python {

using namespace nb::literals;
using nb::handle;

CollectiveCall::CollectiveCall(std::string_view name, handle x_object,
                               const CollectiveKeywords& keywords)
    : x(x_object, name, "x") {
  const auto take_counts = [&](handle given, std::string_view argument,
                               std::vector<int64_t>& values) {
    if (!is_given(given)) return std::span<const int64_t>();
    values = to_integers(given, name, argument);
    if (values.empty()) fail("{}: {} is empty", name, argument);
    return std::span<const int64_t>(values);
  };
  options.counts = take_counts(keywords.counts, "counts", counts);
  options.send_counts = take_counts(keywords.send_counts, "send_counts", send_counts);
  options.recv_counts = take_counts(keywords.recv_counts, "recv_counts", recv_counts);
  if (keywords.root) root = to_int(keywords.root, name, "root");
  if (keywords.op) options.op = to_named(keywords.op, name, "op", parse_reduce_op);
  if (is_given(keywords.algorithm)) {
    options.algorithm = to_text(keywords.algorithm, name, "algorithm");
  }
  if (keywords.out_dtype) options.out_dtype = to_dtype(keywords.out_dtype, name, "out_dtype");
  if (is_given(keywords.out)) {
    options.out = out.emplace(keywords.out, name, "out").view();
  } else if (options.out_dtype) {
    x.check_can_return(*options.out_dtype, name);
  }
}

namespace {

nb::object collective(const Group& group, Operation operation, handle x,
                      const CollectiveKeywords& keywords) {
  const std::string_view name = name_of(operation);
  const auto call = converted(group, name, [&] { return CollectiveCall(name, x, keywords); });
  const auto result = without_gil(
      [&] { return group.collective(operation, call.x.view(), call.root, call.options); });
  return result ? result_or_out(*result, call.x, keywords.out) : nb::none();
}

nb::object run(const Group& group, handle schedule, handle x, const CollectiveKeywords& keywords) {
  const auto call = converted(group, "run", [&] { return CollectiveCall("run", x, keywords); });
  const auto proof = converted(group, "run", [&] { return proved(schedule, false, "run"); });
  const auto result = without_gil([&] { return group.run(proof, call.x.view(), call.options); });
  return result ? result_or_out(*result, call.x, keywords.out) : nb::none();
}

void send_or_recv(const Group& group, Transfer::Kind kind, handle object, handle peer_object) {
  const bool sends = kind == Transfer::send;
  const std::string_view name = sends ? "send" : "recv";
  const auto array =
      converted(group, name, [&] { return Array(object, name, sends ? "x" : "out"); });
  const int peer =
      converted(group, name, [&] { return to_int(peer_object, name, sends ? "dst" : "src"); });
  without_gil([&] { sends ? group.send(array.view(), peer) : group.recv(array.view(), peer); });
}

void batch_send_recv(const Group& group, handle ops) {
  constexpr std::string_view kName = "batch_send_recv";
  std::vector<nb::tuple> entries;
  std::vector<Array> arrays;
  std::vector<Transfer> transfers;
  converted(group, kName, [&] {
    for (const handle op : ops) {
      const nb::tuple& entry = entries.emplace_back(op);
      const std::string_view kind =
          entry.size() == 3 ? to_text(entry[0], kName, "an entry's kind") : "";
      if (kind != "send" && kind != "recv") {
        fail("{}: entry {} is not (\"send\" or \"recv\", array, peer)", kName, transfers.size());
      }
      transfers.push_back({kind == "send" ? Transfer::send : Transfer::recv,
                           arrays.emplace_back(entry[1], kName, "an entry's array").view(),
                           to_int(entry[2], kName, "an entry's peer")});
    }
  });
  without_gil([&] { group.batch_send_recv(transfers); });
}

}  // namespace

void bind_collectives(nb::class_<Group>& group) {
  using enum Operation;
  const auto x_arg = "x"_a.none();
  const auto root_arg = "root"_a.none();
  const auto op_arg = "op"_a.none() = "sum";
  const auto counts_arg = optional_arg("counts");
  const auto out_dtype_arg = optional_arg("out_dtype");
  const auto out_arg = optional_arg("out");
  const auto algorithm_arg = optional_arg("algorithm");

  group.def("barrier", &Group::barrier, nb::call_guard<nb::gil_scoped_release>(),
            "Wait until every rank has called it.");
  group.def(
      "all_reduce",
      [](const Group& self, handle x, handle op, handle out_dtype, handle out, handle algorithm) {
        return collective(self, all_reduce, x,
                          {.op = op, .out_dtype = out_dtype, .out = out, .algorithm = algorithm});
      },
      x_arg, op_arg, out_dtype_arg, out_arg, algorithm_arg, "The reduction over the ranks.");
  group.def(
      "reduce",
      [](const Group& self, handle x, handle root, handle op, handle out_dtype, handle out,
         handle algorithm) {
        return collective(
            self, reduce, x,
            {.root = root, .op = op, .out_dtype = out_dtype, .out = out, .algorithm = algorithm});
      },
      x_arg, root_arg, op_arg, out_dtype_arg, out_arg, algorithm_arg,
      "The reduction over the ranks on the root, and None elsewhere.");
  group.def(
      "reduce_scatter",
      [](const Group& self, handle x, handle op, handle counts, handle out_dtype, handle out,
         handle algorithm) {
        return collective(self, reduce_scatter, x,
                          {.op = op,
                           .counts = counts,
                           .out_dtype = out_dtype,
                           .out = out,
                           .algorithm = algorithm});
      },
      x_arg, op_arg, counts_arg, out_dtype_arg, out_arg, algorithm_arg,
      "This rank's rows of the reduction.");
  group.def(
      "all_gather",
      [](const Group& self, handle x, handle counts, handle out, handle algorithm) {
        return collective(self, all_gather, x,
                          {.counts = counts, .out = out, .algorithm = algorithm});
      },
      x_arg, counts_arg, out_arg, algorithm_arg, "The ranks' rows, stacked in rank order.");
  group.def(
      "broadcast",
      [](const Group& self, handle x, handle root, handle out, handle algorithm) {
        return collective(self, broadcast, x, {.root = root, .out = out, .algorithm = algorithm});
      },
      x_arg, root_arg, out_arg, algorithm_arg,
      "The root's x. Elsewhere x gives only its shape and dtype.");
  for (const auto& [operation, doc] :
       {std::pair(scatter, "This rank's rows of the root's x."),
        std::pair(gather, "The ranks' rows stacked on the root, and None elsewhere.")}) {
    group.def(
        name_of(operation).data(),
        [operation = operation](const Group& self, handle x, handle root, handle counts, handle out,
                                handle algorithm) {
          return collective(self, operation, x,
                            {.root = root, .counts = counts, .out = out, .algorithm = algorithm});
        },
        x_arg, root_arg, counts_arg, out_arg, algorithm_arg, doc);
  }
  group.def(
      "all_to_all",
      [](const Group& self, handle x, handle send_counts, handle recv_counts, handle out,
         handle algorithm) {
        return collective(self, all_to_all, x,
                          {.send_counts = send_counts,
                           .recv_counts = recv_counts,
                           .out = out,
                           .algorithm = algorithm});
      },
      x_arg, optional_arg("send_counts"), optional_arg("recv_counts"), out_arg, algorithm_arg,
      "This rank's part of every rank's x, stacked in rank order.");
  group.def(
      "run",
      [](const Group& self, handle schedule, handle x, handle op, handle counts, handle out_dtype,
         handle out) {
        return run(self, schedule, x,
                   {.op = op, .counts = counts, .out_dtype = out_dtype, .out = out});
      },
      "schedule"_a.none(), x_arg, op_arg, counts_arg, out_dtype_arg, out_arg,
      "Prove a schedule of a collective, and run it.");

  group.def(
      "send",
      [](const Group& self, handle x, handle dst) { send_or_recv(self, Transfer::send, x, dst); },
      x_arg, "dst"_a.none(), "Send x to a rank. A small one returns before it is received.");
  group.def(
      "recv",
      [](const Group& self, handle out, handle src) {
        send_or_recv(self, Transfer::recv, out, src);
        return nb::borrow(out);
      },
      "out"_a.none(), "src"_a.none(), "Receive a rank's next message into out, and return out.");
  group.def("batch_send_recv", batch_send_recv, "ops"_a.none(),
            "Carry out (\"send\" or \"recv\", array, peer) entries together. No order deadlocks.");
}

}  // namespace plait::python
