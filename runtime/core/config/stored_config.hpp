#pragma once

#include "runtime/core/config/document.hpp"

namespace troupe {

/// A resolved config of a run whose journal began in that format, with the keys that have come since, set so that it
/// goes on as it began.
json upgrade_stored_config(json config, int journal_format);

}  // namespace troupe
