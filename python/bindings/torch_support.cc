// What plait.torch needs beyond the public operations.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "core/device.h"
#include "core/fail.h"
#include "group.h"
#include "linear_arguments.h"
#include "module.h"
#include "ops/postbox.h"
#include "ops/tensor_lists.h"
#include "ops/transformer.h"
#include "transport.h"

namespace plait::python {
namespace {

using nb::handle;

nb::object call_rms_norm(handle given_x, handle given_weight, float eps) {
  const Array x(given_x, "rms_norm", "x");
  const Array weight(given_weight, "rms_norm", "weight");
  return x.wrap(without_gil([&] { return rms_norm(x.view(), {weight.view(), eps}); }));
}

nb::tuple call_split_heads(handle given_x, handle given_cos, handle given_sin, int64_t query_heads,
                           handle query_weight, handle key_weight, float eps) {
  const Array x(given_x, "split_heads", "x");
  const Array cos(given_cos, "split_heads", "cos");
  const Array sin(given_sin, "split_heads", "sin");
  const auto query_norm = Array::optional(query_weight, "split_heads", "query_weight");
  const auto key_norm = Array::optional(key_weight, "split_heads", "key_weight");
  HeadOptions options{.query_heads = query_heads};
  if (query_norm) options.query_norm = {query_norm->view(), eps};
  if (key_norm) options.key_norm = {key_norm->view(), eps};
  const auto heads =
      without_gil([&] { return split_heads(x.view(), cos.view(), sin.view(), options); });
  return nb::make_tuple(x.wrap(heads[0]), x.wrap(heads[1]), x.wrap(heads[2]));
}

nb::object call_attend(handle given_queries, handle given_keys, handle given_values, float scale,
                       int64_t queries_per_key, int64_t offset, handle given_visible) {
  const Array queries(given_queries, "attend", "queries");
  const Array keys(given_keys, "attend", "keys");
  const Array values(given_values, "attend", "values");
  const auto visible = Array::optional(given_visible, "attend", "visible");
  const AttendOptions options{scale, queries_per_key, offset, view_of(visible)};
  return queries.wrap(
      without_gil([&] { return attend(queries.view(), keys.view(), values.view(), options); }));
}

struct Tensors {
  Tensors(const Group& group, std::string_view operation, handle list) {
    converted(group, operation, [&] {
      for (const handle each : list) {
        views.push_back(arrays.emplace_back(each, operation, "a tensor").view());
      }
    });
  }

  std::vector<Array> arrays;
  std::vector<TensorView> views;
};

void call_flat(const Group& group, std::string_view name, handle x, handle out, int root,
               std::string_view op, const std::vector<int64_t>& rows,
               const std::vector<int64_t>& out_rows) {
  const Tensors both(group, name, nb::make_tuple(x, out));
  const CollectiveOptions options{.op = parse_reduce_op(op),
                                  .out = both.views[1],
                                  .send_counts = rows,
                                  .recv_counts = out_rows};
  without_gil([&] { flat_collective(group, parse_operation(name), both.views[0], root, options); });
}

void call_on_lists(const Group& group, std::string_view name, handle given_x, handle given_out,
                   int root, std::string_view op) {
  const Tensors x(group, name, given_x);
  const Tensors out(group, name, given_out);
  without_gil([&] {
    list_collective(group, parse_operation(name), x.views, out.views, root, parse_reduce_op(op));
  });
}

void post(Postbox& postbox, int64_t ticket, bool is_send, int peer, int64_t tag, handle tensor) {
  const std::string_view name = is_send ? "send" : "recv";
  const Array array(tensor, name, "the tensor");
  const TensorView& view = array.view();
  check_on_cpu(name, "the tensor", view);
  if (!view.is_dense() || !view.writable) fail("{}: the tensor must be dense", name);
  postbox.post({ticket, is_send, peer, tag, view.as<std::byte>(), view.bytes()});
}

std::vector<std::pair<int64_t, int>> deliver(Postbox& postbox, double seconds) {
  std::vector<std::pair<int64_t, int>> receipts;
  for (const Postbox::Parcel& parcel : postbox.deliver(seconds)) {
    receipts.emplace_back(parcel.ticket, parcel.peer);
  }
  return receipts;
}

}  // namespace

void bind_torch_support(nb::module_ module) {
  using namespace nb::literals;
  module.def("rms_norm", call_rms_norm);
  module.def("split_heads", call_split_heads, "x"_a, "cos"_a, "sin"_a, "query_heads"_a,
             optional_arg("query_weight"), optional_arg("key_weight"), "eps"_a = 0.0F);
  module.def("attend", call_attend, "queries"_a, "keys"_a, "values"_a, "scale"_a,
             "queries_per_key"_a, "offset"_a, "visible"_a.none());
  module.def("flat_collective", call_flat, "group"_a, "operation"_a, "x"_a, "out"_a, "root"_a = 0,
             "op"_a = "sum", "rows"_a = nb::tuple(), "out_rows"_a = nb::tuple());
  module.def("list_collective", call_on_lists, "group"_a, "operation"_a, "x"_a, "out"_a,
             "root"_a = 0, "op"_a = "sum");
  nb::class_<Postbox>(module, "Postbox")
      .def(nb::init<const Group&>())
      .def("post", post)
      .def("interrupt", &Postbox::interrupt)
      .def("deliver", deliver, nb::call_guard<nb::gil_scoped_release>());
  bind_tcp(module);
}

}  // namespace plait::python
