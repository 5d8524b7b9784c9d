#include "convert.h"
#include "core/fail.h"
#include "layers.h"
#include "plait/plan.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using nb::handle;

// The converted arguments stay, since the plan refers to them.
struct PythonPlan {
  Group group;
  std::string_view name;
  nb::object objects;
  handle out = Py_None;
  std::optional<TensorView> out_view;  // of a layer
  std::shared_ptr<void> call;
  std::optional<Plan> plan;
};

// Hands out keywords by name, and refuses any that nobody asked for.
class Keywords {
 public:
  Keywords(std::string_view name, const nb::kwargs& given)
      : name_(name), left_(nb::steal<nb::dict>(PyDict_Copy(given.ptr()))) {}

  // The caller's dictionary keeps the value alive.
  handle take(const char* key, handle otherwise = Py_None) {
    const handle value = PyDict_GetItemString(left_.ptr(), key);
    if (!value) return otherwise;
    nb::del(left_[key]);
    return value;
  }

  void check_all_taken() const {
    for (const auto [key, value] : left_) fail("{}: it takes no {}", name_, nb::str(key).c_str());
  }

 private:
  std::string_view name_;
  nb::dict left_;
};

PythonPlan make_plan(const Group& group, handle given_operation, handle x, handle w,
                     const nb::kwargs& options) {
  const Operation operation = converted(
      group, "plan", [&] { return to_named(given_operation, "plan", "op", parse_operation); });
  PythonPlan made{group, name_of(operation), nb::make_tuple(x, w, options)};
  Keywords keywords(made.name, options);
  made.out = keywords.take("out");
  if (is_fused(operation)) {
    const auto call = converted(group, made.name, [&] {
      const LinearKeywords linear{keywords.take("bias"),      keywords.take("activation"),
                                  keywords.take("residual"),  keywords.take("x_scale"),
                                  keywords.take("out_dtype"), made.out};
      const LayerKeywords layer{keywords.take("wire"),
                                keywords.take("norm"),
                                keywords.take("keep_gathered", Py_False),
                                keywords.take("grid"),
                                keywords.take("gather_inner", Py_True),
                                keywords.take("counts"),
                                keywords.take("tp_size"),
                                keywords.take("algorithm")};
      keywords.check_all_taken();
      return std::make_shared<LayerCall>(made.name, x, w, linear, layer);
    });
    without_gil([&] {
      made.plan.emplace(group, operation, call->x.view(), call->w.view(), call->options);
    });
    made.out_view = call->options.out;
    made.call = call;
  } else {
    const auto call = converted(group, made.name, [&] {
      const CollectiveKeywords given{is_rooted(operation) ? keywords.take("root") : handle(),
                                     keywords.take("op", handle()),
                                     keywords.take("counts"),
                                     keywords.take("send_counts"),
                                     keywords.take("recv_counts"),
                                     keywords.take("out_dtype"),
                                     made.out,
                                     keywords.take("algorithm")};
      keywords.check_all_taken();
      if (!w.is_none()) fail("{}: it takes no weight; pass its options by name", made.name);
      return std::make_shared<CollectiveCall>(made.name, x, given);
    });
    without_gil(
        [&] { made.plan.emplace(group, operation, call->x.view(), call->root, call->options); });
    made.call = call;
  }
  return made;
}

nb::object run_plan(PythonPlan& self, handle given_x, handle given_out) {
  const auto x = converted(self.group, self.name, [&] { return Array(given_x, self.name, "x"); });
  const auto out = converted(self.group, self.name,
                             [&] { return Array::optional(given_out, self.name, "out"); });
  const auto result = without_gil([&] { return self.plan->run(x.view(), view_of(out)); });
  if (!result) return nb::none();
  return out ? LayerCall::wrap(*result, x, given_out, out->view())
             : LayerCall::wrap(*result, x, self.out, self.out_view);
}

}  // namespace

void bind_plans(nb::module_& module, nb::class_<Group>& group) {
  nb::class_<PythonPlan>(module, "Plan", "A call that is prepared once and run many times.")
      .def("run", run_plan, "x"_a.none(), optional_arg("out"),
           "Run it. Without an `out`, the result is the plan's own array, which the next run "
           "overwrites.")
      .def("__call__", run_plan, "x"_a.none(), optional_arg("out"));
  group.def("plan", make_plan, "operation"_a.none(), "x"_a.none(), optional_arg("w"), "options"_a,
            "Prepare a collective or a fused layer for arrays like x. All ranks call it.");
}

}  // namespace plait::python
