#include "runtime/header.h"

#include <fmt/core.h>

#include <array>

namespace plait {
namespace {

std::string_view call_of(const Header& header) {
  if ((header.options & Header::kSplit) != 0) return "split";
  return header.operation == Operation::custom ? "run" : name_of(header.operation);
}

// "<what one did> but rank <other> <what the other did>"
std::pair<std::string, std::string> difference(const Header& a, const Header& b) {
  const auto passed = [](std::string_view field, const auto& first, const auto& second) {
    return std::pair(fmt::format("passed {}{}", field, first),
                     fmt::format("passed {}{}", field, second));
  };
  const bool is_layer = is_fused(a.operation);
  if (call_of(a) != call_of(b)) {
    return {fmt::format("called {}", call_of(a)), fmt::format("called {}", call_of(b))};
  }
  if (a.dtype != b.dtype) return passed("dtype ", name_of(a.dtype), name_of(b.dtype));
  if (a.team != b.team) {
    const bool is_grid = a.operation == Operation::all_gather_linear_reduce_scatter;
    return passed(is_grid ? "a grid with A=" : "tp_size=", a.team, b.team);
  }
  if (a.count != b.count) {
    return {fmt::format("passed {} {} {}", a.count, name_of(a.dtype), is_layer ? "rows" : "values"),
            fmt::format("passed {}", b.count)};
  }
  if (a.width != b.width) {
    return passed(is_layer ? "weights with N=" : "rows of ", a.width, b.width);
  }
  if (a.depth != b.depth) return passed("rows with K=", a.depth, b.depth);
  if (a.root != b.root) return passed("root=", a.root, b.root);
  if (a.op != b.op) return passed("op=", name_of(a.op), name_of(b.op));
  if (a.out_dtype != b.out_dtype) {
    return passed("out_dtype=", name_of(a.out_dtype), name_of(b.out_dtype));
  }
  if (a.wire != b.wire) return passed("wire=", name_of(a.wire), name_of(b.wire));
  if (a.activation != b.activation) {
    return passed("activation=", name_of(a.activation), name_of(b.activation));
  }
  constexpr std::array<std::string_view, 6> kOptions{
      "a bias", "a residual", "a norm", "gather_inner=False", "keep_gathered", "arrays on a GPU"};
  for (size_t bit = 0; bit < kOptions.size(); ++bit) {
    if (((a.options ^ b.options) >> bit & 1) == 0) continue;
    const bool a_has_it = (a.options >> bit & 1) != 0;
    return {fmt::format("{} {}", a_has_it ? "passed" : "did not pass", kOptions[bit]),
            a_has_it ? "did not" : "did"};
  }
  if (a.counts != b.counts) return {"passed one set of counts", "passed another"};
  return {"asked for one algorithm or schedule", "asked for another"};
}

}  // namespace

std::string describe_mismatch(int rank, const Header& header, int other_rank, const Header& other) {
  // Both ranks are to report the same words.
  if (rank < other_rank) return describe_mismatch(other_rank, other, rank, header);
  const auto [first, second] = difference(header, other);
  return fmt::format("rank {} {} but rank {} {}", rank, first, other_rank, second);
}

}  // namespace plait
