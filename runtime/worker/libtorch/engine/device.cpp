#include "runtime/worker/libtorch/engine/device.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <fmt/format.h>

#include <fstream>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/libtorch/engine/matrix_products.hpp"
#include "runtime/worker/libtorch/tasks/libraries.hpp"

namespace troupe {
namespace {

std::string processor_name() {
  std::ifstream info{"/proc/cpuinfo"};
  for (std::string line; std::getline(info, line);)
    if (line.starts_with("model name")) return std::string{trimmed(line.substr(line.find(':') + 1))};
  return "unknown processor";
}

void seed_generator(at::Device device, std::uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock{generator.mutex()};
  generator.set_current_seed(seed);
}

}  // namespace

at::Device find_device(const std::string& name, const std::string& key) {
  if (!is_device(name))
    throw input_error{config_key{key}, quoted_value(name) + " is not a device", "write cpu, cuda or cuda:1"};
  const at::Device named{name};
  if (named.is_cpu()) return named;
  const std::int64_t gpus = at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0;
  const at::Device device{at::kCUDA, named.has_index() ? named.index() : at::DeviceIndex{0}};
  if (device.index() >= gpus)
    throw input_error{config_key{key},
                      fmt::format("{} was asked for, and LibTorch {} finds {}", quoted_value(name), TORCH_VERSION,
                                  counted(gpus, "GPU")),
                      "set `device = \"cpu\"`, or use a machine with a GPU and build troupe against a CUDA LibTorch"};
  return device;
}

at::Device prepare_device(const placement& place, int slot, bool deterministic, const std::string& key) {
  at::Device device = find_device(place.device, key);
  if (place.device == "cuda")
    device.set_index(static_cast<at::DeviceIndex>(slot % at::detail::getCUDAHooks().deviceCount()));
  at::set_num_threads(static_cast<int>(place.threads));
  use_fastest_matrix_products();
  at::Context& context = at::globalContext();
  context.setUserEnabledMkldnn(true);
  context.setDeterministicAlgorithms(deterministic && device.is_cuda(), false);
  context.setDeterministicFillUninitializedMemory(false);
  context.setDeterministicCuDNN(deterministic);
  context.setBenchmarkCuDNN(!deterministic);
  if (device.is_cuda()) {
    // cuBLAS is deterministic only with a fixed workspace, and reads this when it starts.
    ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
    context.lazyInitDevice(at::kCUDA);
    c10::impl::getDeviceGuardImpl(at::kCUDA)->setDevice(device);
  }
  return device;
}

void seed_generators(std::uint64_t seed, at::Device device) {
  seed_generator(at::kCPU, seed);
  if (!device.is_cpu()) seed_generator(device, seed);
  if (python_bridge* bridge = python_if_started()) bridge->seed(seed);
}

std::string platform_description(at::Device device) {
  return fmt::format("troupe {}, LibTorch {}, {}, {}{}{}", TROUPE_VERSION, TORCH_VERSION, processor_name(),
                     at::get_cpu_capability(), use_fastest_matrix_products() ? ", oneDNN products" : "",
                     device.is_cuda() ? ", CUDA" : "");
}

autocast_scope::autocast_scope(at::Device device, const std::string& precision) {
  if (precision == "fp32") return;
  enabled_ = device.type();
  at::autocast::set_autocast_dtype(device.type(), precision == "bf16" ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(device.type(), true);
  at::autocast::increment_nesting();
}

autocast_scope::~autocast_scope() {
  if (!enabled_) return;
  at::autocast::set_autocast_enabled(*enabled_, false);
  // The cache holds casts of the weights, which the next update makes stale.
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
}

}  // namespace troupe
