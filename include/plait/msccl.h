#pragma once

#include <string>

#include "plait/schedule.h"

namespace plait {

// The schedule as MSCCL XML, with one-sided access turned into messages. The text is read back and
// verified before it is returned. Throws for a schedule that is not sound, a barrier or a layer.
std::string to_msccl_xml(const Schedule& schedule);

}  // namespace plait
