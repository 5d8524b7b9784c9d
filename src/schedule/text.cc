#include "schedule/text.h"

#include <fmt/core.h>

namespace plait {
namespace {

constexpr size_t kMostOperandsShown = 6;

template <typename Enum, size_t kCount>
std::string_view name_in(const std::array<std::string_view, kCount>& names, Enum value) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "?";
}

std::string join(const std::vector<Slice>& slices, int rank, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < slices.size(); ++i) {
    if (i > 0) text += separator;
    if (i == kMostOperandsShown) return text + fmt::format("{} more", slices.size() - i);
    text += describe(slices[i], rank);
  }
  return text;
}

}  // namespace

std::string_view name_of(Format format) { return name_in(kFormatNames, format); }

std::string_view name_of(Buffer buffer) { return name_in(kBufferNames, buffer); }

std::string_view name_of(TaskKind kind) { return name_in(kTaskKindNames, kind); }

std::string describe(const Slice& slice, std::optional<int> seen_from) {
  if (slice.buffer == Buffer::message) {
    if (slice.index == 0) return fmt::format("message(rank {})", slice.rank);
    return fmt::format("message(rank {}, channel {})", slice.rank, slice.index);
  }
  const std::string owner = slice.rank == seen_from ? "" : fmt::format("rank {}'s ", slice.rank);
  if (slice.count == 1) return fmt::format("{}{}[{}]", owner, name_of(slice.buffer), slice.index);
  return fmt::format("{}{}[{}:{}]", owner, name_of(slice.buffer), slice.index,
                     int64_t{slice.index} + slice.count);
}

std::string describe(const Task& task, int rank) {
  if (task.kind == TaskKind::signal) return fmt::format("signal {}", task.tag);
  if (task.kind == TaskKind::wait) {
    return fmt::format("wait for rank {}'s signal {}", task.peer, task.tag);
  }
  std::string value = join(task.sources, rank, task.kind == TaskKind::reduce ? " + " : ", ");
  if (task.kind == TaskKind::matmul) value = fmt::format("matmul({})", value);
  if (task.epilogue) value = fmt::format("epilogue({})", value);
  return fmt::format("{} -> {}", value, join(task.destinations, rank, ", "));
}

std::string describe_bytes(double bytes) {
  constexpr std::array<std::string_view, 5> kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.4g} {}", bytes, kUnits[unit]);
}

std::string describe_seconds(double seconds) {
  if (seconds >= 1 || seconds == 0) return fmt::format("{:.4g} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.4g} ms", seconds * 1e3);
  return fmt::format("{:.4g} µs", seconds * 1e6);
}

std::string escape_markup(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"";
  constexpr std::array<std::string_view, 4> kEntities{"&amp;", "&lt;", "&gt;", "&quot;"};
  std::string result;
  for (const char& c : text) {
    const size_t special = kSpecial.find(c);
    result += special == std::string_view::npos ? std::string_view(&c, 1) : kEntities[special];
  }
  return result;
}

std::string printable(std::string_view text) {
  std::string quoted = fmt::format("{:?}", text);
  std::string result;
  // Quotes and backslashes do no harm, so they lose their escapes again.
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '\\' || quoted[i + 1] == '"')) ++i;
    result += quoted[i];
  }
  return result;
}

}  // namespace plait
