#pragma once

#include "runtime/worker/data/table.hpp"

namespace troupe {

/// Warnings of what in a table can be read, but may not be what was meant.
std::vector<std::string> doubts_about(const table& cells);

}  // namespace troupe
