#include "verify/values.h"

#include <algorithm>

namespace plait {
namespace {

constexpr int kFree = -1;

}  // namespace

int Values::sum(int a, int b) {
  constexpr int kManyTerms = 1 << 29;
  const int terms = std::min((*this)[a].terms + (*this)[b].terms, kManyTerms);
  return intern({Kind::sum, std::min(a, b), std::max(a, b), terms});
}

void Values::list_terms(int value, std::vector<int>& terms) const {
  size_t next = terms.size();
  terms.push_back(value);
  while (next < terms.size()) {
    const Expression expression = (*this)[terms[next]];
    if (expression.kind == Kind::sum) {
      terms[next] = expression.left;
      terms.push_back(expression.right);
    } else {
      ++next;
    }
  }
}

// The slot that holds the expression, or the free one where it belongs.
int& Values::slot_of(const Expression& expression) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const uint64_t hash = (expression.left * kGoldenRatio + expression.right) * kGoldenRatio;
  for (size_t at = hash >> 32;; ++at) {
    int& slot = table_[at & (table_.size() - 1)];
    if (slot == kFree || expressions_[slot] == expression) return slot;
  }
}

int Values::intern(const Expression& expression) {
  if (2 * expressions_.size() >= table_.size()) {
    table_.assign(std::max<size_t>(4 * table_.size(), 256), kFree);
    for (int i = 0; i < std::ssize(expressions_); ++i) slot_of(expressions_[i]) = i;
  }
  int& slot = slot_of(expression);
  if (slot == kFree) {
    slot = static_cast<int>(expressions_.size());
    expressions_.push_back(expression);
  }
  return cells_ + slot;
}

}  // namespace plait
