// What this machine offers to this process.
#pragma once

#include <cstdint>
#include <string>

namespace troupe {

/// These count the limits of a container or a batch job.
int available_cores();
std::int64_t available_memory();

std::string host_name();

}  // namespace troupe
