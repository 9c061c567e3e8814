// All that the worker's main() needs of LibTorch, without its headers.
#pragma once

#include "runtime/worker/loops/verification.hpp"

namespace troupe {

std::unique_ptr<engine> make_torch_engine();
/// For one of that engine's models.
std::vector<std::string> leaks_of(training_model& model);

/// Imports PyTorch ahead of the first job. If that fails, it is the job that says so.
void start_python_early() noexcept;

std::string torch_version();

}  // namespace troupe
