// LibTorch's process-wide settings, which each job sets afresh so that it does not matter what the worker did before.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/platform/process/gpus.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

/// Throws `input_error` if this machine has no such device. `key` names it in the config.
at::Device find_device(const std::string& name, const std::string& key);

const gpu& gpu_of(at::Device device);

/// A plain "cuda" means the GPU of the job's slot.
at::Device prepare_device(const placement& place, int slot, bool deterministic, const std::string& key);

/// Call once the task is made, since its code may have undone what `prepare_device` did.
void keep_deterministic(const job_setup& setup, at::Device device);

/// Throws `input_error`, which is not retried, if `error` says that an operation has no deterministic kernel.
void refuse_if_not_deterministic(const std::exception& error, const trial_config& config);

/// Whether the host goes on without waiting for each step's loss.
bool reads_losses_late(at::Device device);

/// Seeds every generator that a task may draw from: LibTorch's and, once Python runs, `random` and NumPy's.
void seed_generators(std::uint64_t seed, at::Device device);

/// What the bits of a result depend on, besides the config.
std::string platform_description(at::Device device);

/// A trainer may move to another node's GPU while the run goes on, so its checkpoints say which they come from.
void note_gpu(snapshot& into, at::Device device);
void warn_of_other_gpu(const safetensors_reader& checkpoint, at::Device device, const job_setup& setup);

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
