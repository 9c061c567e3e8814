// All that the worker's main() needs of LibTorch, without its headers.
#pragma once

#include "runtime/jobs/engine.hpp"

namespace troupe {

std::unique_ptr<engine> make_torch_engine();

std::string torch_version();

}  // namespace troupe
