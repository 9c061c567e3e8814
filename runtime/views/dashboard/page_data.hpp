#pragma once

#include "runtime/views/dashboard/page_view.hpp"
#include "runtime/views/dashboard/run_history.hpp"

namespace troupe {

/// All that the page shows of one run, in a bounded size. If there is no trial `view.trial`, the leader is shown.
json page_data(const run_history& run, const page_view& view);

/// A trial's `charts`, `speed` and `metrics_left_out`. It gets a share of the points, if several are `overlaid`.
json charts_data(const trial_history& trial, const curve_range& range, std::size_t overlaid = 1);

}  // namespace troupe
