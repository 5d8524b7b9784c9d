// libFuzzer's target for both readers, and for everything that then takes their schedule.
// PLAIT_FUZZ_XML picks the reader.

#include <cstdint>
#include <cstdlib>

#include "formats/msccl.h"
#include "formats/schedule_json.h"
#include "plait/error.h"
#include "plait/trace.h"
#include "schedule/goal.h"

namespace plait {
namespace {

// Larger schedules are legal, but would spend the fuzzer's time on walking memory.
constexpr int64_t kMostChunks = 1 << 12;

ScheduleFile read(std::string_view text) {
#ifdef PLAIT_FUZZ_XML
  return msccl::import_program(msccl::parse_xml(text), {.root = 0});
#else
  return {from_json(text, {})};
#endif
}

bool is_small(const Schedule& schedule) {
  int64_t chunks = 0;
  for (int rank = 0; rank < schedule.goal.ranks; ++rank) {
    for (const Buffer buffer : {Buffer::input, Buffer::output, Buffer::scratch}) {
      chunks += chunk_count(schedule, rank, buffer);
    }
  }
  return chunks <= kMostChunks;
}

// Nothing here may throw, and a trip through JSON must keep the verdict.
void exercise(const Schedule& schedule) {
  const Trace trace(schedule);
  if (trace.html().empty() || trace.chrome_json().empty()) std::abort();
  const Report again = verify(parse_schedule(to_json(schedule)).schedule);
  if (again.findings.size() != trace.report().findings.size()) std::abort();
}

}  // namespace
}  // namespace plait

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::optional<plait::ScheduleFile> file;
  try {
    file = plait::read({reinterpret_cast<const char*>(data), size});
  } catch (const plait::Error&) {
    return 0;
  }
  if (plait::is_small(file->schedule)) plait::exercise(file->schedule);
  return 0;
}
