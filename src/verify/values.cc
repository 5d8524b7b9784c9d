#include "verify/values.h"

#include <algorithm>

namespace plait {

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

int Values::intern(const Expression& expression) {
  const uint64_t key = static_cast<uint64_t>(expression.kind) << 62 |
                       static_cast<uint64_t>(expression.left) << 31 |
                       static_cast<uint64_t>(expression.right);
  const auto [entry, is_new] = numbers_.try_emplace(key, cells_ + expressions_.size());
  if (is_new) expressions_.push_back(expression);
  return entry->second;
}

}  // namespace plait
