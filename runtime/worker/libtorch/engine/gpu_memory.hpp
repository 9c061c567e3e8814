#pragma once

#include <ATen/core/Tensor.h>

namespace troupe {

/// Host memory that a GPU can write while the host goes on. LibTorch's own is rounded up to a power of two, so 9 GiB
/// would pin 16, and stays pinned after it is freed. If it cannot be pinned, it is ordinary memory.
at::Tensor pinned_bytes(std::int64_t bytes);

/// LibTorch keeps freed GPU memory for its own process, where an idle worker would withhold it from the others.
/// Declare this before whatever holds a job's tensors, so that it goes last.
class gpu_memory_return {
public:
  explicit gpu_memory_return(at::Device device) : device_{device} {}
  gpu_memory_return(const gpu_memory_return&) = delete;
  gpu_memory_return& operator=(const gpu_memory_return&) = delete;
  ~gpu_memory_return();

private:
  at::Device device_;
};

}  // namespace troupe
