#include "runtime/worker/libtorch/engine/gpu_memory.hpp"

#include <ATen/ATen.h>
#include <ATen/DeviceAccelerator.h>
#include <fmt/format.h>
#include <sys/mman.h>
#ifdef TROUPE_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// Returns what undoes it.
std::function<void()> pin([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t size) {
#ifdef TROUPE_WITH_CUDA
  int device = 0;
  if (cudaGetDevice(&device) == cudaSuccess && cudaHostRegister(memory, size, cudaHostRegisterPortable) == cudaSuccess)
    return [memory, device] {
      // Any thread may be the last to hold the memory, and would otherwise open a context on GPU 0.
      cudaSetDevice(device);
      cudaDeviceSynchronize();
      cudaHostUnregister(memory);
    };
  // Taking the error also keeps it from the next kernel.
  fmt::print(stderr, "the snapshot's memory could not be pinned, so checkpoints take longer: {}\n",
             cudaGetErrorString(cudaGetLastError()));
#endif
  return [] {};
}

}  // namespace

at::Tensor pinned_bytes(std::int64_t bytes) {
  const auto size = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"there is no memory for a snapshot of " + byte_count(bytes)};
  const auto release = [size, unpin = pin(memory, size)](void* start) {
    unpin();
    ::munmap(start, size);
  };
  return at::from_blob(memory, {bytes}, release, at::TensorOptions{at::kByte});
}

gpu_memory_return::~gpu_memory_return() {
  try {
    if (!device_.is_cpu()) at::accelerator::emptyCache();
  } catch (const std::exception& error) {
    // After a device-side assert every call fails. The job's own error says why, and ends this process.
    std::fputs(error.what(), stderr);
  }
}

}  // namespace troupe
