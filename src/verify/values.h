#pragma once

#include <cstdint>
#include <vector>

namespace plait {

// Symbolic values. Equal expressions have one number, with a + b the same as b + a, and a value's
// number is above those of its operands. The first numbers are what each cell holds at the start.
class Values {
 public:
  enum class Kind : uint8_t { initial, sum, product, epilogue };

  struct Expression {
    bool operator==(const Expression&) const = default;

    Kind kind = Kind::initial;
    int left = 0;   // a value
    int right = 0;  // a value for a sum; for a product, the rank whose weights it takes
    int terms = 1;  // of a sum, also under an epilogue; it stops far above any right number
  };

  explicit Values(int cells) : cells_(cells) {}

  int sum(int a, int b);
  int product(int value, int rank) { return intern({Kind::product, value, rank}); }
  int epilogue(int value) { return intern({Kind::epilogue, value, 0, (*this)[value].terms}); }

  Expression operator[](int value) const {
    return value < cells_ ? Expression{} : expressions_[value - cells_];
  }

  // Appends each term of a sum as often as it occurs, so look at `terms` first.
  void list_terms(int value, std::vector<int>& terms) const;

 private:
  int intern(const Expression& expression);
  int& slot_of(const Expression& expression);

  int cells_;
  std::vector<Expression> expressions_;
  std::vector<int> table_;  // a hash table of places in expressions_, at most half full
};

}  // namespace plait
