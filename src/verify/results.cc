#include <algorithm>
#include <utility>

#include "schedule/goal.h"
#include "verify/checks.h"
#include "verify/definition.h"
#include "verify/explain.h"
#include "verify/symbolic_run.h"
#include "verify/values.h"

namespace plait {
namespace {

using enum FindingKind;
using Kind = Values::Kind;

// A cell's content is a value, with how it was rounded in the low bits.
enum Rounding : int { exact, at_end, early };
int content_of(int value, Rounding rounding = exact) { return value << 2 | rounding; }
int value_in(int content) { return content >> 2; }
Rounding rounding_in(int content) { return static_cast<Rounding>(content & 3); }

class ResultCheck {
 public:
  ResultCheck(const Subject& subject, const std::vector<int>& order, const Types& types,
              Findings& findings)
      : subject_(subject),
        goal_(subject.goal),
        types_(types),
        findings_(findings),
        values_(subject.cells.size()),
        explainer_(subject, order, types, values_, findings),
        memory_(subject.cells.size()),
        hosts_(number_hosts(goal_)),
        host_sums_(goal_.ranks, kNone) {
    for (int cell = 0; cell < subject.cells.size(); ++cell) memory_[cell] = content_of(cell);
    run_on_symbols(subject, order, types, memory_, [this](int node, std::span<const int> sources) {
      return compute(node, sources);
    });
  }

  ResultFacts run() {
    std::vector<int> ranks;
    for (int rank = 0; rank < goal_.ranks; ++rank) {
      if (has_result(goal_, rank)) ranks.push_back(rank);
      check_bystander(rank);
    }
    // Chunk by chunk, as the ranks often share a definition.
    for (int chunk = 0; chunk < subject_.cells.count(goal_.root, Buffer::output); ++chunk) {
      for (const int rank : ranks) check_output({rank, Buffer::output, chunk});
    }
    return facts_;
  }

 private:
  int compute(int node, std::span<const int> sources) {
    const Task& task = subject_.graph.task(node);
    if (task.kind == TaskKind::copy) return sources.front();
    int value = value_in(sources.front());
    for (const int source : sources.subspan(1)) value = values_.sum(value, value_in(source));
    if (task.kind == TaskKind::matmul) value = values_.product(value, subject_.graph.rank_of(node));
    if (task.epilogue) value = values_.epilogue(value);

    const bool computes = value != value_in(sources.front());
    Rounding rounding = exact;
    for (const int source : sources) rounding = std::max(rounding, rounding_in(source));
    if (computes && rounding != exact) return content_of(value, early);
    const Format format = types_.results[node];
    const bool is_input = format == Format::input && values_[value].kind == Kind::initial;
    if (format == Format::partial || is_input) return content_of(value, rounding);
    return content_of(value, std::max(rounding, format == output_format(goal_) ? at_end : early));
  }

  int extend(int sum, int term) { return sum == kNone ? term : values_.sum(sum, term); }

  // Sets the terms that the next outputs must have, and their sum in canonical order.
  void want(const Definition& definition) {
    if (definition == definition_) return;
    definition_ = definition;
    wanted_terms_.clear();
    hosts_in_sum_.clear();
    for (int i = 0; i < definition.terms; ++i) {
      int rank = definition.rank + i * definition.stride;
      int term = subject_.cells.of({rank, Buffer::input, definition.chunk});
      if (definition.weights != kNone) {
        rank = definition.weights + i * definition.stride;
        term = values_.product(term, rank);
      }
      wanted_terms_.push_back(term);
      int& host_sum = host_sums_[hosts_[rank]];
      if (host_sum == kNone) hosts_in_sum_.push_back(hosts_[rank]);
      host_sum = extend(host_sum, term);
    }
    wanted_ = kNone;
    for (const int host : hosts_in_sum_) {
      wanted_ = extend(wanted_, std::exchange(host_sums_[host], kNone));
    }
    accepted_ = wanted_;
  }

  bool has_wanted_terms(int value) {
    if (value == wanted_ || value == accepted_) return true;
    if (values_[value].terms != definition_.terms) return false;
    held_terms_.clear();
    values_.list_terms(value, held_terms_);
    std::sort(held_terms_.begin(), held_terms_.end());
    std::sort(wanted_terms_.begin(), wanted_terms_.end());
    if (held_terms_ != wanted_terms_) return false;
    accepted_ = value;
    return true;
  }

  void check_output(const Slice& chunk) {
    want(define(goal_, chunk.rank, chunk.index));
    const int cell = subject_.cells.of(chunk);
    int value = value_in(memory_[cell]);
    int epilogues = 0;
    for (; epilogues < 2 && values_[value].kind == Kind::epilogue; ++epilogues) {
      value = values_[value].left;
    }
    if (value != wanted_ || rounding_in(memory_[cell]) == early) facts_.canonical = false;
    if (!has_wanted_terms(value)) {
      if (start_wrong_terms(chunk, value)) explainer_.explain_terms(chunk, value, wanted_);
      return;
    }

    // A plain reduction may have the epilogue or not, and its first output decides.
    if (!epilogue_is_decided_) {
      facts_.has_epilogue =
          is_fused(goal_.operation) || (is_reduction(goal_.operation) && epilogues > 0);
      epilogue_is_decided_ = true;
    }
    const int due = facts_.has_epilogue ? 1 : 0;
    if (epilogues != due &&
        findings_.add(wrong_result, "rank {}'s output[{}] has had the epilogue {} times, not {}",
                      chunk.rank, chunk.index, epilogues, due)) {
      explainer_.note_last_write(cell);
    }
  }

  bool start_wrong_terms(const Slice& chunk, int value) {
    if (value == subject_.cells.of(chunk)) {
      return findings_.add(wrong_result, "rank {}'s output[{}] is left as it was", chunk.rank,
                           chunk.index);
    }
    const int terms = values_[value].terms;
    if (terms < definition_.terms) {
      return findings_.add(wrong_result, "rank {}'s output[{}] has only {} of its {} terms",
                           chunk.rank, chunk.index, terms, definition_.terms);
    }
    if (terms > definition_.terms) {
      return findings_.add(wrong_result, "rank {}'s output[{}] has too many terms", chunk.rank,
                           chunk.index);
    }
    return findings_.add(wrong_result, "rank {}'s output[{}] holds the wrong data", chunk.rank,
                         chunk.index);
  }

  // In place and off the root, the caller's array is still an input, but for what it receives.
  // MSCCL's files, whose goals are uniform, are free to work in it.
  void check_bystander(int rank) {
    if (!goal_.in_place || goal_.uniform || !is_rooted(goal_.operation) || rank == goal_.root) {
      return;
    }
    const Cells& cells = subject_.cells;
    const int first_result = cells.of({rank, Buffer::output});
    const int results = has_result(goal_, rank) ? cells.count(rank, Buffer::output) : 0;
    for (int chunk = 0; chunk < cells.count(rank, Buffer::input); ++chunk) {
      const int cell = cells.of({rank, Buffer::input, chunk});
      if (cell >= first_result && cell < first_result + results) continue;
      if (value_in(memory_[cell]) != cell &&
          findings_.add(input_overwritten, "rank {} is not the root, but its input[{}] is changed",
                        rank, chunk)) {
        explainer_.note_last_write(cell);
      }
    }
  }

  const Subject& subject_;
  const Goal& goal_;
  const Types& types_;
  Findings& findings_;
  Values values_;
  Explainer explainer_;
  std::vector<int> memory_;
  ResultFacts facts_;
  bool epilogue_is_decided_ = false;

  Definition definition_{.terms = 0};
  int wanted_ = kNone;
  int accepted_ = kNone;  // the last value found to have the same terms
  std::vector<int> wanted_terms_;
  std::vector<int> held_terms_;
  std::vector<int> hosts_;
  std::vector<int> host_sums_;
  std::vector<int> hosts_in_sum_;  // by their first term
};

}  // namespace

ResultFacts check_results(const Subject& subject, const std::vector<int>& order, const Types& types,
                          Findings& findings) {
  if (subject.goal.operation == Operation::custom) return {.canonical = false};
  return ResultCheck(subject, order, types, findings).run();
}

}  // namespace plait
