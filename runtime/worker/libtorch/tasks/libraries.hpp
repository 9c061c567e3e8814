// Code that is loaded at run time. Libraries stay loaded, because tensors may outlive the task that made them.
#pragma once

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/config/task_config.hpp"
#include "runtime/worker/data/schema.hpp"
#include "runtime/worker/libtorch/tasks/python_bridge.hpp"

namespace troupe {

/// From now on, the user's code below `root` is what `copy` holds.
void pin_code(const path& root, const path& copy);
/// The file itself if it has no copy.
path pinned_copy(const path& file);

/// Throws `input_error` if the library is no plugin, or was built for another interface or LibTorch.
std::unique_ptr<task> make_plugin_task(const task_config& config, const task_schema& schema);

/// Starts Python the first time.
python_bridge& python();
/// Null if nothing has needed Python yet.
python_bridge* python_if_started();
/// Keeps a failure for `python` to throw.
void try_to_start_python() noexcept;

}  // namespace troupe
