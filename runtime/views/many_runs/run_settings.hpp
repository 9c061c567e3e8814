#pragma once

#include "runtime/core/config/secrets.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

using setting_texts = std::map<std::string, std::string>;

/// All that runs may differ in but their code: config keys, a script's arguments, and the data's fingerprints.
/// With a trial of a sweep, they are that trial's. Secrets have their own run's numbers, or those of `numbering`.
setting_texts settings_of(const run_overview& run, std::optional<trial_id> trial,
                          const secret_store* numbering = nullptr);

}  // namespace troupe
