#pragma once

#include "messages/events.hpp"

namespace troupe {

/// Fills in the fields that the first release did not write, from what it did. Nothing else reads those texts.
void complete_released(event_body& fact);

}  // namespace troupe
