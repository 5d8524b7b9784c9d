#include "plait/msccl.h"

#include "core/fail.h"
#include "formats/msccl.h"
#include "plait/verify.h"

namespace plait {
namespace {

void require_sound(const Schedule& schedule, std::string_view what) {
  const Report report = verify(schedule);
  if (!report.ok()) fail("to_msccl_xml: {} is not sound:\n{}", what, describe(report));
}

}  // namespace

std::string to_msccl_xml(const Schedule& schedule) {
  require_sound(schedule, "the schedule");
  std::string text = msccl::print_xml(msccl::export_program(schedule));
  require_sound(parse_schedule(text, {.root = schedule.goal.root}).schedule, "its translation");
  return text;
}

}  // namespace plait
