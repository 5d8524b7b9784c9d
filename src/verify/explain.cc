#include "verify/explain.h"

#include <algorithm>
#include <map>

#include "verify/symbolic_run.h"

namespace plait {
namespace {

using Kind = Values::Kind;

constexpr size_t kMostTermsShown = 4;

struct Terms {
  std::map<int, int> times;  // whether each occurs once or more
  int finished = kNone;      // a part that has had the epilogue
};

// Sharing can make a sum exponentially longer than its expression, so this visits each part once,
// the largest number first.
Terms count_terms(const Values& values, int value) {
  std::map<int, int> pending{{value, 1}};
  const auto visit = [&](int part, int times) {
    pending[part] = std::min(pending[part] + times, 2);
  };
  Terms terms;
  while (!pending.empty()) {
    const auto [part, times] = *pending.rbegin();
    pending.erase(part);
    const Values::Expression expression = values[part];
    if (expression.kind == Kind::sum) {
      visit(expression.left, times);
      visit(expression.right, times);
    } else if (expression.kind == Kind::epilogue) {
      visit(expression.left, times);
      terms.finished = part;
    } else {
      terms.times[part] = times;
    }
  }
  return terms;
}

// A task that passes on some cell's first content.
struct Hop {
  int node;
  int previous;  // hops, or kStart
  int second;    // if it arrives by two sources
  int length;
};
constexpr int kStart = 0;

}  // namespace

std::string Explainer::name(int term) const {
  const Values::Expression expression = values_[term];
  if (expression.kind == Kind::initial) {
    const bool is_input = subject_.cells.chunk_at(term).buffer == Buffer::input;
    return subject_.cells.name(term) + (is_input ? "" : " (undefined)");
  }

  const bool is_plain = values_[expression.left].kind == Kind::initial;
  return fmt::format("{} times rank {}'s weights",
                     is_plain ? name(expression.left) : "a computed value", expression.right);
}

std::string Explainer::list(const std::vector<int>& terms) const {
  std::string text;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (i == kMostTermsShown) return fmt::format("{} and {} more", text, terms.size() - i);
    text += (i > 0 ? ", " : "") + name(terms[i]);
  }
  return text;
}

void Explainer::note_last_write(int cell) const {
  std::vector<int> writers(subject_.cells.size(), kNone);
  run_on_symbols(subject_, order_, types_, writers,
                 [](int node, std::span<const int>) { return node; });
  if (writers[cell] != kNone) findings_.note(writers[cell], "the last write");
}

void Explainer::note_path(int term, const Slice& chunk) const {
  int origin = term;
  while (values_[origin].kind != Kind::initial) origin = values_[origin].left;
  std::vector<Hop> hops{{kNone, kNone, kNone, 0}};
  std::vector<int> memory(subject_.cells.size(), kNone);
  memory[origin] = kStart;
  run_on_symbols(subject_, order_, types_, memory, [&](int node, std::span<const int> sources) {
    Hop hop{node, kNone, kNone, 0};
    for (const int source : sources) {
      if (source != kNone) (hop.previous == kNone ? hop.previous : hop.second) = source;
    }
    if (hop.previous == kNone) return kNone;
    hop.length = hops[hop.previous].length + 1;
    hops.push_back(hop);
    return static_cast<int>(hops.size()) - 1;
  });

  // If it never arrives, show its longest journey, to the chunk's rank if there is one.
  const int cell = subject_.cells.of(chunk);
  int last = memory[cell];
  const bool arrives = last != kNone;
  if (!arrives) {
    const auto merit = [&](const Hop& hop) {
      return std::pair(hop.length > 0 && subject_.graph.rank_of(hop.node) == chunk.rank,
                       hop.length);
    };
    last = kStart;
    for (int i = 0; i < std::ssize(hops); ++i) {
      if (merit(hops[i]) > merit(hops[last])) last = i;
    }
    note_last_write(cell);
  }

  const std::string what = subject_.cells.name(origin);
  std::vector<int> nodes(hops[last].length);
  std::vector<std::string> remarks(nodes.size());
  int merge = kNone;
  for (int at = last; at != kStart; at = hops[at].previous) {
    const int position = hops[at].length - 1;
    nodes[position] = hops[at].node;
    if (position == 0) remarks[position] = fmt::format("{} sets out", what);
    if (at == last && !arrives) remarks[position] = fmt::format("{} gets no further", what);
    if (hops[at].second != kNone) merge = at;
  }
  const std::string twice = fmt::format("two of these sources hold {}", what);
  if (merge == last) remarks.back() = twice;
  findings_.note_chain(nodes, remarks);
  if (merge == kNone) return;
  if (merge != last) findings_.note(hops[merge].node, twice);
  const Hop& other = hops[hops[merge].second];
  if (other.node != kNone) findings_.note(other.node, "the second comes from here");
}

void Explainer::explain_terms(const Slice& chunk, int held, int wanted) const {
  const auto [held_terms, finished] = count_terms(values_, held);
  const std::map<int, int> wanted_terms = count_terms(values_, wanted).times;
  std::vector<int> foreign;
  std::vector<int> doubled;
  std::vector<int> missing;
  for (const auto& [term, times] : held_terms) {
    if (!wanted_terms.contains(term)) {
      foreign.push_back(term);
    } else if (times > 1) {
      doubled.push_back(term);
    }
  }
  for (const auto& [term, times] : wanted_terms) {
    if (!held_terms.contains(term)) missing.push_back(term);
  }

  std::string& message = findings_.latest().message;
  if (!missing.empty()) message += fmt::format("; missing: {}", list(missing));
  if (!doubled.empty()) message += fmt::format("; more than once: {}", list(doubled));
  if (held == subject_.cells.of(chunk)) foreign.clear();
  if (!foreign.empty()) message += fmt::format("; not wanted: {}", list(foreign));
  if (finished != kNone) message += "; the epilogue comes before the sum is complete";
  const std::vector<int>& faulty = !doubled.empty()   ? doubled
                                   : !foreign.empty() ? foreign
                                                      : missing;
  note_path(faulty.empty() ? finished : faulty.front(), chunk);
}

}  // namespace plait
