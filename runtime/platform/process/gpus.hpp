// The NVIDIA GPUs that this process may use, and which of them a job gets.
#pragma once

#include <string>
#include <vector>

namespace troupe {

struct gpu {
  std::string id;  // A UUID, as CUDA_VISIBLE_DEVICES takes it.
  std::string model;
};

/// In CUDA's order. The driver is asked, once, since only it knows what CUDA_VISIBLE_DEVICES, a cgroup, MIG or WSL
/// leave. That makes no context, so it holds no memory on a GPU. Tests put a libcuda.so.1 of their own in its place.
const std::vector<gpu>& visible_gpus();

/// The ids of the GPUs that a process with this CUDA_VISIBLE_DEVICES would ask for. Null stands for this process's own.
std::vector<std::string> gpu_ids(const std::string* listed = nullptr);

/// Throws `input_error` unless each replica, in order of rank, has a GPU of its own.
void check_own_gpus(const std::vector<std::string>& id_by_rank);

}  // namespace troupe
