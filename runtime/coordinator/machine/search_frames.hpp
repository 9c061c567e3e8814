// What the coordinator and the search's process send each other.
#pragma once

#include "runtime/coordinator/scheduling/trial_supplies.hpp"
#include "runtime/platform/process/fork_frames.hpp"

namespace troupe::frames {

// The process begins with `started` or `unusable`, and answers each `search` with `chosen` or `unusable`.

struct search {
  std::int64_t seed = 0;
  bool maximise = false;
  json_text space;
  std::vector<tried_point> tried;
};

struct chosen {
  json_text values;
};

}  // namespace troupe::frames
