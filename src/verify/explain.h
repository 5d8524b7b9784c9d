#pragma once

#include <vector>

#include "verify/checks.h"
#include "verify/values.h"

namespace plait {

// Runs a schedule again to tell how a cell came by its last value.
class Explainer {
 public:
  Explainer(const Subject& subject, const std::vector<int>& order, const Types& types,
            const Values& values, Findings& findings)
      : subject_(subject), order_(order), types_(types), values_(values), findings_(findings) {}

  // Adds the task that last writes the cell to the latest finding.
  void note_last_write(int cell) const;

  // Completes the latest finding: `chunk` holds the sum `held` where `wanted` belongs.
  void explain_terms(const Slice& chunk, int held, int wanted) const;

 private:
  std::string name(int term) const;
  std::string list(const std::vector<int>& terms) const;
  void note_path(int term, const Slice& chunk) const;

  const Subject& subject_;
  const std::vector<int>& order_;
  const Types& types_;
  const Values& values_;
  Findings& findings_;
};

}  // namespace plait
