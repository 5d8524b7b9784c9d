#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "plait/schedule.h"

// The parts of a schedule in words.

namespace plait {

inline constexpr std::array<std::string_view, 3> kFormatNames{"input", "partial", "output"};
inline constexpr std::array<std::string_view, 4> kBufferNames{"input", "output", "scratch",
                                                              "message"};
inline constexpr std::array<std::string_view, 5> kTaskKindNames{"copy", "reduce", "matmul",
                                                                "signal", "wait"};

// "?" for a value that is no enumerator.
std::string_view name_of(Format format);
std::string_view name_of(Buffer buffer);
std::string_view name_of(TaskKind kind);

// "rank 3's scratch[0]", "message(rank 3)", or as its own rank sees it, "output[2:4]".
std::string describe(const Slice& slice, std::optional<int> seen_from = {});
// "message(rank 3) + input[1] -> output[1]"
std::string describe(const Task& task, int rank);

// "8 MiB"; "1.5 ms"
std::string describe_bytes(double bytes);
std::string describe_seconds(double seconds);

// Safe for a terminal: control characters, and bytes that are not UTF-8, become escapes.
std::string printable(std::string_view text);
// Safe as the text of an XML or HTML element, or in double quotes as an attribute.
std::string escape_markup(std::string_view text);

}  // namespace plait
