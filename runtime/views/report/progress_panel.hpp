#pragma once

#include "runtime/platform/process/console.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// For each trial that has not ended: a progress bar, loss, speed and time left; each job's latest result, backlog and
/// status; and the best so far. It fits the terminal, and is empty if there is no such trial.
std::string progress_panel(const run_overview& run, const terminal& screen);

}  // namespace troupe
