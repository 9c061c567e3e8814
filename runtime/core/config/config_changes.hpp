// Which changes to a config a run can be continued with, or forked with. Each key's own `change_rule` decides.
#pragma once

#include "runtime/core/config/run_config.hpp"

namespace troupe {

/// The differences between two resolved configs, the second of which is from `source`. Throws `input_error`, naming
/// each key and both of its values, if any of them would make this another run.
std::vector<events::config_changed> accepted_changes(const json& stored, const json& wanted, const run_config& source);

/// Whether a fork only changes what continuing its parent could. Throws `input_error`, naming each key, for what cannot
/// apply to a saved state. Whether the model's tensors still fit is seen by inspecting it.
bool fork_goes_on_alike(const json& parent, const json& wanted, const run_config& source);

}  // namespace troupe
