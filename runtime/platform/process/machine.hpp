// What this machine offers to this process.
#pragma once

#include <string>

namespace troupe {

/// Counts a container's quota.
int available_cores();

std::string host_name();

}  // namespace troupe
