#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "core/fail.h"
#include "core/names.h"
#include "kernels.h"
#include "kernels/instruction_sets.h"
#include "linear_arguments.h"
#include "plait/kernels.h"
#include "tools/limits.h"

namespace plait::python {
namespace {

// Python's arguments of linear or of addr, and all that they need kept alive.
class Call {
 public:
  Call(const Kernel& kernel, const nb::args& args, const nb::kwargs& keywords) {
    if (kernel.description().kind == "addr") {
      const auto a = match({"x", "u", "v", "beta", "alpha", "out"}, args, keywords);
      const auto or_one = [](const nb::object& value) {
        return value.is_none() ? nb::int_(1) : value;
      };
      addr_.emplace(a[0], a[1], a[2], or_one(a[3]), or_one(a[4]), a[5]);
    } else {
      const auto a =
          match({"x", "w", "bias", "activation", "residual", "x_scale", "out_dtype", "out"}, args,
                keywords);
      x_.emplace(a[0], "linear", "x");
      w_.emplace(a[1], "linear");
      options_.emplace(LinearKeywords{a[2], a[3], a[4], a[5], a[6], a[7]}, *x_, "linear");
    }
  }

  KernelCall view() const {
    if (addr_) return AddrCall{addr_->x.view(), addr_->u.view(), addr_->v.view(), addr_->options};
    return LinearCall{x_->view(), w_->view(), options_->options()};
  }
  nb::object wrap(const Tensor& result) const {
    return result_or_out(result, addr_ ? addr_->x : *x_, objects_.back());
  }

 private:
  const std::vector<nb::object>& match(const std::vector<std::string_view>& names,
                                       const nb::args& args, const nb::kwargs& keywords) {
    if (args.size() > names.size()) fail("Kernel: too many arguments: {}", args.size());
    for (const nb::handle value : args) objects_.push_back(nb::borrow(value));
    objects_.resize(names.size(), nb::none());
    for (const auto [name, value] : keywords) {
      objects_[index_of_name("argument", to_text(name, "Kernel", "a keyword"), names)] =
          nb::borrow(value);
    }
    return objects_;
  }

  std::vector<nb::object> objects_;
  std::optional<AddrArguments> addr_;
  std::optional<Array> x_;
  std::optional<WeightArgument> w_;
  std::optional<LinearOptionsArgument> options_;
};

struct Prepared {
  nb::object run() const { return call->wrap(without_gil(kernel.run)); }

  std::shared_ptr<Call> call;
  PreparedKernel kernel;
};

Prepared prepare(const Kernel& kernel, const nb::args& args, const nb::kwargs& keywords) {
  const auto call = std::make_shared<Call>(kernel, args, keywords);
  return {call, kernel.prepare(call->view())};
}

bool can_run(const Kernel& kernel, const nb::args& args, const nb::kwargs& keywords) {
  try {
    prepare(kernel, args, keywords);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<Kernel> call_kernels(const nb::kwargs& keywords) {
  constexpr std::string_view kNames[] = {"kind", "dtype", "layout", "device"};
  KernelFilters filters;
  std::string* const values[] = {&filters.kind, &filters.dtype, &filters.layout, &filters.device};
  for (const auto [key, value] : keywords) {
    const int index = index_of_name("filter", to_text(key, "kernels", "a filter"), kNames);
    if (value.is_none()) continue;
    const bool is_dtype = values[index] == &filters.dtype && !nb::isinstance<nb::str>(value);
    *values[index] = is_dtype ? name_of(*to_dtype(value, "kernels", "dtype"))
                              : to_text(value, "kernels", kNames[index]);
  }
  return list_kernels(filters);
}

nb::dict call_measure_limits(int threads) {
  const Limits limits = without_gil([&] { return measure_limits(threads); });
  nb::dict rates;
  rates["float"] = limits.float_operations;
  rates["int8"] = limits.int8_operations;
  rates["int4"] = limits.int4_operations;
  rates["read"] = limits.read_bytes;
  return rates;
}

}  // namespace

void bind_catalog(nb::module_& module) {
  nb::class_<KernelDescription>(module, "KernelDescription")
      .def_ro("name", &KernelDescription::name)
      .def_ro("kind", &KernelDescription::kind)
      .def_ro("device", &KernelDescription::device)
      .def_ro("instruction_set", &KernelDescription::instruction_set)
      .def_ro("dtypes", &KernelDescription::dtypes)
      .def_ro("weights", &KernelDescription::weights)
      .def_ro("layouts", &KernelDescription::layouts)
      .def_ro("tiles", &KernelDescription::tiles)
      .def("__repr__", [](const KernelDescription& d) {
        return fmt::format("{} on {} ({})", d.name, d.device, d.instruction_set);
      });
  nb::class_<Prepared>(module, "PreparedKernel", "A kernel with its arguments and its tiling.")
      .def_prop_ro("workspace_size", [](const Prepared& p) { return p.kernel.workspace_size; })
      .def("run", &Prepared::run, "Run on what the arrays now hold.");
  nb::class_<Kernel>(module, "Kernel",
                     "Its methods take the arguments of linear or addr, by its kind.")
      .def_prop_ro("description", &Kernel::description)
      .def("can_run", can_run)
      .def("prepare", prepare)
      .def("workspace_size",
           [](const Kernel& kernel, const nb::args& args, const nb::kwargs& keywords) {
             return prepare(kernel, args, keywords).kernel.workspace_size;
           })
      .def("run", [](const Kernel& kernel, const nb::args& args,
                     const nb::kwargs& keywords) { return prepare(kernel, args, keywords).run(); })
      .def("__repr__",
           [](const Kernel& kernel) { return "Kernel(" + kernel.description().name + ")"; });
  module.def("kernels", call_kernels, "The catalog, filtered by kind, dtype, layout and device.");
  module.def("instruction_set", instruction_set, "What the CPU kernels run on, such as 'avx2'.");

  // For the tests and benchmarks.
  module.def("_instruction_sets", kernels::instruction_sets);
  module.def("_use_instruction_set", kernels::use_instruction_set);
  module.def("_measure_limits", call_measure_limits);
}

}  // namespace plait::python
