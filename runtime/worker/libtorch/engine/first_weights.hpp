#pragma once

#include <troupe/task.hpp>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// `task.init_from`: an export, a checkpoint, or a `state_dict` in one file or in shards. Returns any warnings.
std::vector<std::string> load_first_weights(const path& source, task& model);

}  // namespace troupe
