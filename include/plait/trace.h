#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "plait/machine.h"
#include "plait/schedule.h"
#include "plait/verify.h"

namespace plait {

// The call whose time is predicted, and where it runs.
struct TraceOptions {
  Machine machine;
  int hosts = 0;            // if positive, the ranks are split in order over so many hosts
  int64_t bytes = 1 << 20;  // of the larger of a rank's input and output
  double matmul_flops = 0;  // of all the matmul tasks of one rank
};

// A schedule's predicted timeline, with the verifier's findings.
class Trace {
 public:
  // Throws for options that describe no machine or call, and for a schedule past the limits.
  explicit Trace(Schedule schedule, const TraceOptions& options = {});

  // Until the last task that can run has ended.
  double seconds() const;
  const Report& report() const;
  // A page that needs no other file. Throws for a schedule of over 200,000 tasks.
  std::string html() const;
  // In the Trace Event format, which Perfetto opens.
  std::string chrome_json() const;

  struct Data;

 private:
  std::shared_ptr<const Data> data_;
};

}  // namespace plait
