// What `troupe status --json` prints. Programs read it, so its keys are only ever added to.
#pragma once

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// The same as `summary_text` for programs, with every trial.
json summary_json(const run_overview& run);

json groups_json(const run_overview& run);
/// Seconds, by use.
json time_json(const time_spent& spent);

/// In ASCII, so that making the output printable leaves it as it is.
std::string json_for_output(const json& value, int indent = 2);

}  // namespace troupe
