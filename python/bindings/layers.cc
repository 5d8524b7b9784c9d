#include "layers.h"

#include <list>

#include "convert.h"
#include "core/fail.h"

namespace plait::python {

using namespace nb::literals;
using nb::handle;

std::array<int, 2> to_grid(handle grid, std::string_view operation) {
  if (!is_given(grid)) return {};
  if (PySequence_Check(grid.ptr()) == 0 || nb::len(grid) != 2) {
    fail("{}: grid must be a pair (A, R)", operation);
  }
  return {to_int(nb::object(grid[0]), operation, "grid[0]"),
          to_int(nb::object(grid[1]), operation, "grid[1]")};
}

LayerCall::LayerCall(std::string_view name, handle x_object, handle w_object,
                     const LinearKeywords& linear_keywords, const LayerKeywords& keywords)
    : x(x_object, name, "x"), w(w_object, name), linear(linear_keywords, x, name) {
  const LinearOptions& given = linear.options();
  options.bias = given.bias;
  options.activation = given.activation;
  options.residual = given.residual;
  options.x_scale = given.x_scale;
  options.out_dtype = given.out_dtype;
  options.out = given.out;
  options.wire = to_dtype(keywords.wire, name, "wire").value_or(DType::float32);
  options.keep_gathered = static_cast<bool>(nb::bool_(keywords.keep_gathered));
  options.gather_inner = static_cast<bool>(nb::bool_(keywords.gather_inner));
  if (is_given(keywords.norm)) {
    if (!nb::isinstance<nb::tuple>(keywords.norm) || nb::len(keywords.norm) != 2) {
      fail("{}: norm must be a tuple (weight, eps)", name);
    }
    const nb::object eps = keywords.norm[1];
    norm_weight_object = keywords.norm[0];
    options.norm = {norm_weight.emplace(norm_weight_object, name, "the norm's weight").view(),
                    static_cast<float>(to_number(eps, name, "the norm's eps"))};
    if (given.out) x.check_can_return(given.out->dtype, name);
  }
  options.grid = to_grid(keywords.grid, name);
  if (is_given(keywords.counts)) {
    options.counts = counts = to_integers(keywords.counts, name, "counts");
  }
  if (is_given(keywords.tp_size)) options.tp_size = to_int(keywords.tp_size, name, "tp_size");
  if (is_given(keywords.algorithm)) {
    options.algorithm = to_text(keywords.algorithm, name, "algorithm");
  }
}

nb::object LayerCall::wrap(const LayerResult& result, const Array& like, handle out,
                           const std::optional<TensorView>& out_view) {
  nb::object first = result_or_out(result, like, out);
  // An expert layer's `out` may have spare rows.
  if (out_view && out_view->shape != result.shape) first = out[nb::slice(result.shape[0])];
  if (!result.second) return first;
  return nb::make_tuple(first, like.wrap(*result.second));
}

namespace {

nb::object layer(const Group& group, Operation operation, handle x, handle w,
                 const LinearKeywords& linear, const LayerKeywords& keywords) {
  const std::string_view name = name_of(operation);
  const auto call = converted(group, name, [&] { return LayerCall(name, x, w, linear, keywords); });
  const LayerResult result = without_gil(
      [&] { return group.layer(operation, call.x.view(), call.w.view(), call.options); });
  return LayerCall::wrap(result, call.x, linear.out, call.options.out);
}

bool is_list(handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

// Several weights share the gather. An option of linear is then one for all, or a list of one each.
nb::object shared_gather(const Group& group, handle x, handle weights, const LinearKeywords& linear,
                         const LayerKeywords& keywords) {
  constexpr std::string_view kName = "all_gather_linear";
  std::vector<nb::object> held;
  std::list<LayerCall> calls;
  std::vector<Branch> branches;
  std::vector<handle> outs;
  converted(group, kName, [&] {
    const size_t count = nb::len(weights);
    if (count == 0) fail("{}: the list of weights is empty", kName);
    for (size_t i = 0; i < count; ++i) {
      const auto own = [&](handle option, std::string_view argument) -> handle {
        if (!is_list(option)) return option;
        if (nb::len(option) != count) {
          fail("{}: {} has {} entries for {} weights", kName, argument, nb::len(option), count);
        }
        return held.emplace_back(option[i]);
      };
      const LinearKeywords each{
          own(linear.bias, "bias"),           own(linear.activation, "activation"),
          own(linear.residual, "residual"),   linear.x_scale,
          own(linear.out_dtype, "out_dtype"), own(linear.out, "out")};
      const LayerCall& call = calls.emplace_back(kName, x, own(weights, "w"), each, keywords);
      branches.push_back({call.w.view(), call.linear.options()});
      outs.push_back(each.out);
    }
  });
  const LayerCall& first = calls.front();
  const LayerOptions options{.x_scale = first.options.x_scale,
                             .keep_gathered = first.options.keep_gathered,
                             .algorithm = first.options.algorithm};
  const auto results =
      without_gil([&] { return group.all_gather_linear(first.x.view(), branches, options); });
  nb::list list;
  for (size_t i = 0; i < outs.size(); ++i) list.append(result_or_out(results[i], first.x, outs[i]));
  if (!options.keep_gathered) return list;
  return nb::make_tuple(list, first.x.wrap(results.back()));
}

// linear's options, in the order of LinearKeywords, and the algorithm.
#define PLAIT_LINEAR_PARAMETERS                                                                  \
  handle bias, handle residual, handle activation, handle x_scale, handle out_dtype, handle out, \
      handle algorithm
#define PLAIT_LINEAR_KEYWORDS \
  { bias, activation, residual, x_scale, out_dtype, out }
#define PLAIT_LINEAR_ARGS                                                      \
  optional_arg("bias"), optional_arg("residual"), optional_arg("activation"),  \
      optional_arg("x_scale"), optional_arg("out_dtype"), optional_arg("out"), \
      optional_arg("algorithm")

}  // namespace

void bind_layers(nb::class_<Group>& group) {
  using enum Operation;
  const auto x_arg = "x"_a.none();
  const auto w_arg = "w"_a.none();
  for (const auto& [operation, doc] :
       {std::pair(linear_all_reduce, "The sum over the ranks of x w^T."),
        std::pair(linear_reduce_scatter, "This rank's rows of the sum over the ranks of x w^T.")}) {
    group.def(
        name_of(operation).data(),
        [operation = operation](const Group& self, handle x, handle w, PLAIT_LINEAR_PARAMETERS,
                                handle wire, handle norm) {
          return layer(self, operation, x, w, PLAIT_LINEAR_KEYWORDS,
                       {.wire = wire, .norm = norm, .algorithm = algorithm});
        },
        x_arg, w_arg, PLAIT_LINEAR_ARGS, optional_arg("wire"), optional_arg("norm"), doc);
  }
  group.def(
      "all_gather_linear",
      [](const Group& self, handle x, handle w, handle keep_gathered, PLAIT_LINEAR_PARAMETERS) {
        const LayerKeywords keywords{.keep_gathered = keep_gathered, .algorithm = algorithm};
        return is_list(w) ? shared_gather(self, x, w, PLAIT_LINEAR_KEYWORDS, keywords)
                          : layer(self, all_gather_linear, x, w, PLAIT_LINEAR_KEYWORDS, keywords);
      },
      x_arg, w_arg, "keep_gathered"_a = false, PLAIT_LINEAR_ARGS,
      "The ranks' rows, stacked, times this rank's w^T. A list of weights shares one gather.");
  group.def(
      "all_gather_linear_reduce_scatter",
      [](const Group& self, handle x, handle w, handle grid, handle gather_inner,
         PLAIT_LINEAR_PARAMETERS, handle wire) {
        return layer(
            self, all_gather_linear_reduce_scatter, x, w, PLAIT_LINEAR_KEYWORDS,
            {.wire = wire, .grid = grid, .gather_inner = gather_inner, .algorithm = algorithm});
      },
      x_arg, w_arg, "grid"_a.none(), "gather_inner"_a = true, PLAIT_LINEAR_ARGS,
      optional_arg("wire"),
      "On a grid (A, R): gather over A ranks, multiply, and sum and scatter over R.");
  for (const auto& [operation, doc] :
       {std::pair(dispatch_linear,
                  "Send rows to their experts and multiply there; gives expert order."),
        std::pair(linear_combine,
                  "Multiply rows in expert order and return them to their sources.")}) {
    group.def(
        name_of(operation).data(),
        [operation = operation](const Group& self, handle x, handle experts, handle counts,
                                handle tp_size, PLAIT_LINEAR_PARAMETERS, handle wire) {
          return layer(
              self, operation, x, experts, PLAIT_LINEAR_KEYWORDS,
              {.wire = wire, .counts = counts, .tp_size = tp_size, .algorithm = algorithm});
        },
        x_arg, "experts"_a.none(), "counts"_a.none(), "tp_size"_a = 1, PLAIT_LINEAR_ARGS,
        optional_arg("wire"), doc);
  }
}

}  // namespace plait::python
