#pragma once

#include "runtime/views/dashboard/file_excerpts.hpp"
#include "runtime/views/dashboard/run_history.hpp"

namespace troupe {

/// All that the page shows of one run, in a bounded size. If there is no trial `view.trial`, the leader is shown.
page::run page_of(const run_history& run, const page_view& view, decode_shelf& decodes);

/// It gets a share of the points, if several are `overlaid`.
page::charts charts_of(const trial_history& trial, const curve_range& range, std::size_t overlaid = 1);

}  // namespace troupe
