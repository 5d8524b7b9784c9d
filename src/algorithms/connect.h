#pragma once

#include "plait/schedule.h"

namespace plait {

// Takes a schedule that says only who computes what: a task may name any rank's chunks, each
// scratch chunk is written once, and nothing synchronises. Adds what makes it run, by the cheapest
// means that the goal allows: reading in place, a copy through the window, or a message between
// hosts, with the signals and waits.
Schedule connect(Schedule dataflow);

}  // namespace plait
