// Which changes to a config a run can be continued with.
#pragma once

#include "runtime/core/config/document.hpp"

namespace troupe {

/// The differences between two resolved configs. Throws `input_error`, naming each key and both of its values, if any
/// of them would make this another run.
std::vector<events::config_changed> accepted_changes(const json& stored, const json& wanted,
                                                     const config_document& source);

/// Whether a fork only changes what continuing its parent could. Throws `input_error`, naming each key, for what cannot
/// apply to a saved state.
bool fork_goes_on_alike(const json& parent, const json& wanted, const config_document& source);

}  // namespace troupe
