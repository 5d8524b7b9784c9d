#include "plait/sharding.h"

#include "convert.h"
#include "core/fail.h"
#include "group.h"

namespace plait::python {
namespace {

using namespace nb::literals;
using nb::handle;

nb::object shard_array(handle weight, handle given_by, int rank, int size, handle align,
                       handle gated) {
  const Array array(weight, "shard", "weight");
  const std::string_view by = to_text(given_by, "shard", "by");
  if (by != "rows" && by != "columns") fail("shard: by must be 'rows' or 'columns', not '{}'", by);
  const ShardOptions options{to_integer(align, "shard", "align"),
                             static_cast<bool>(nb::bool_(gated))};
  return array.wrap(without_gil([&] {
    return shard(array.view(), by == "rows" ? ShardBy::rows : ShardBy::columns, rank, size,
                 options);
  }));
}

}  // namespace

void bind_sharding(nb::module_& module, nb::class_<Group>& group) {
  module.def(
      "shard_range",
      [](handle extent, handle rank, handle size, handle align) {
        const auto [begin, end] =
            shard_range(to_integer(extent, "shard", "extent"), to_int(rank, "shard", "rank"),
                        to_int(size, "shard", "size"), to_integer(align, "shard", "align"));
        return nb::make_tuple(begin, end);
      },
      "extent"_a, "rank"_a, "size"_a, "align"_a = 1,
      "(begin, end) of a rank's share, on multiples of align.");
  module.def(
      "shard",
      [](handle weight, handle by, handle rank, handle size, handle align, handle gated) {
        return shard_array(weight, by, to_int(rank, "shard", "rank"), to_int(size, "shard", "size"),
                           align, gated);
      },
      "weight"_a.none(), "by"_a, "rank"_a, "size"_a, "align"_a = 1, "gated"_a = false,
      "A copy of a rank's share of a weight's 'rows' (N) or 'columns' (K).");
  group.def(
      "shard",
      [](const Group& self, handle weight, handle by, handle align, handle gated) {
        return shard_array(weight, by, self.rank(), self.size(), align, gated);
      },
      "weight"_a.none(), "by"_a, "align"_a = 1, "gated"_a = false, "plait.shard for this rank.");
  module.def(
      "sort_by_expert",
      [](handle given_x, handle given_choices, handle experts) {
        const Array x(given_x, "sort_by_expert", "x");
        const Array choices(given_choices, "sort_by_expert", "choices");
        const int64_t count = to_integer(experts, "sort_by_expert", "experts");
        const SortedTokens sorted =
            without_gil([&] { return sort_by_expert(x.view(), choices.view(), count); });
        return nb::make_tuple(x.wrap(sorted.rows), x.wrap(sorted.counts), x.wrap(sorted.positions));
      },
      "x"_a.none(), "choices"_a.none(), "experts"_a,
      "(rows sorted by expert, each expert's count, each choice's position).");
  module.def(
      "unsort",
      [](handle given_rows, handle given_positions, handle given_weights) {
        const Array rows(given_rows, "unsort", "rows");
        const Array positions(given_positions, "unsort", "positions");
        const auto weights = Array::optional(given_weights, "unsort", "weights");
        return rows.wrap(
            without_gil([&] { return unsort(rows.view(), positions.view(), view_of(weights)); }));
      },
      "rows"_a.none(), "positions"_a.none(), optional_arg("weights"),
      "Each token's rows, times the router's weights, summed.");
}

}  // namespace plait::python
