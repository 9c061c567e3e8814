#pragma once

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// A journal of format 1 lists no inputs. This works them out from the run's copy of its code, all of which counts, and
/// from the hashes of the text files that its script read. `config` is the run's. None if it made no copy.
std::optional<run_inputs> released_inputs(const path& run_directory, const events::run_started& start,
                                          const json& config);

}  // namespace troupe
