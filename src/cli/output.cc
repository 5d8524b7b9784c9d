#include "cli/output.h"

#include <cstdio>

#include "core/fail.h"

namespace plait::cli {

void write_text(const std::string& path, std::string_view text) {
  const bool is_file = !path.empty() && path != "-";
  const std::string action = "write " + (is_file ? path : "the output");
  FILE* file = is_file ? std::fopen(path.c_str(), "wb") : stdout;
  if (file == nullptr) fail_system(action);
  const bool is_written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if ((is_file ? std::fclose(file) : std::fflush(file)) != 0 || !is_written) fail_system(action);
}

void Table::note(const std::string& text) const {
  if (is_shown_ && !csv_) write_text("", text + '\n');
}

void Table::row(const std::vector<std::string>& cells) const {
  if (!is_shown_) return;
  std::string line;
  for (const std::string& cell : cells) {
    line += !csv_ ? fmt::format(" {:>10}", cell) : &cell == cells.data() ? cell : ',' + cell;
  }
  write_text("", line + '\n');
}

std::string fixed(double value, int digits) { return fmt::format("{:.{}f}", value, digits); }

}  // namespace plait::cli
