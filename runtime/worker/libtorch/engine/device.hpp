// LibTorch's process-wide settings, which each job sets afresh so that it does not matter what the worker did before.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/core/config/trial_config.hpp"

namespace troupe {

/// Throws `input_error` if this machine has no such device. `key` names it in the config.
at::Device find_device(const std::string& name, const std::string& key);

/// A plain "cuda" means the GPU of the job's slot.
at::Device prepare_device(const placement& place, int slot, bool deterministic, const std::string& key);

/// Seeds every generator that a task may draw from: LibTorch's and, once Python runs, `random` and NumPy's.
void seed_generators(std::uint64_t seed, at::Device device);

/// What the bits of a result depend on, besides the config.
std::string platform_description(at::Device device);

class autocast_scope {
public:
  autocast_scope(at::Device device, const std::string& precision);
  autocast_scope(const autocast_scope&) = delete;
  autocast_scope& operator=(const autocast_scope&) = delete;
  ~autocast_scope();

private:
  std::optional<at::DeviceType> enabled_;
};

}  // namespace troupe
