#pragma once

#include "runtime/views/dashboard/run_history.hpp"

namespace troupe {

/// All that the page shows, in a bounded size. If there is no trial `wanted`, the leading one is shown in detail.
json page_data(const run_history& run, std::optional<trial_id> wanted);

}  // namespace troupe
