#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait::cli {

// To standard output if the path is empty or "-". Throws if it cannot all be written.
void write_text(const std::string& path, std::string_view text);

// Rows on standard output as they come: in columns, or with commas and without the notes.
class Table {
 public:
  explicit Table(bool csv, bool is_shown = true) : csv_(csv), is_shown_(is_shown) {}

  void note(const std::string& text) const;
  void row(const std::vector<std::string>& cells) const;

 private:
  bool csv_;
  bool is_shown_;
};

// With so many digits after the point.
std::string fixed(double value, int digits);

}  // namespace plait::cli
