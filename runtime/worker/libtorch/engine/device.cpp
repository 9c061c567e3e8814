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

constexpr const char* gpu_key = "gpu";

std::string gpu_description(at::Device device) {
  if (device.is_cpu()) return "a CPU";
  const at::CUDAHooksInterface& cuda = at::detail::getCUDAHooks();
  const long version = cuda.versionCUDART();
  return fmt::format("{}, CUDA {}.{}, cuDNN {}", gpu_of(device).model, version / 1000, version % 1000 / 10,
                     cuda.hasCuDNN() ? cuda.versionRuntimeCuDNN() : 0);
}

}  // namespace

const gpu& gpu_of(at::Device device) {
  ensure(std::cmp_less(int{device.index()}, visible_gpus().size()), "the driver lists each GPU that LibTorch finds");
  return visible_gpus()[static_cast<std::size_t>(int{device.index()})];
}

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
  // By default cuDNN rounds fp32 to a mantissa of 10 bits.
  context.setAllowTF32CuDNN(false);
  if (device.is_cuda()) {
    // cuBLAS is deterministic only with a fixed workspace, and reads this when it starts.
    ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
    context.lazyInitDevice(at::kCUDA);
    c10::impl::getDeviceGuardImpl(at::kCUDA)->setDevice(device);
  }
  return device;
}

void keep_deterministic(const job_setup& setup, at::Device device) {
  if (!setup.config.train.deterministic) return;
  at::Context& context = at::globalContext();
  if (context.benchmarkCuDNN())
    setup.report(job_warning{
        setup.attempt,
        "cudnn.benchmark is turned off so that a restart is exact; train.deterministic = false leaves it on"});
  context.setBenchmarkCuDNN(false);
  context.setDeterministicCuDNN(true);
  if (device.is_cuda() && !context.deterministicAlgorithms()) context.setDeterministicAlgorithms(true, false);
}

void refuse_if_not_deterministic(const std::exception& error, const trial_config& config) {
  // LibTorch has no type for this error, and Python puts a traceback before it.
  const std::string_view text = error.what();
  const std::size_t end = text.rfind(" does not have a deterministic implementation");
  if (end == std::string_view::npos || !config.train.deterministic) return;
  const std::size_t start = text.find_last_of(":\n", end) + 1;
  throw input_error{config_key{"train.deterministic"},
                    fmt::format("{} has no deterministic kernel", trimmed(text.substr(start, end - start))),
                    "use another operation; or set this to false and do not call torch.use_deterministic_algorithms, "
                    "after which a restart may not be exact"};
}

bool reads_losses_late(at::Device device) {
  static const bool on_cpu_too = [] {
    const char* value = std::getenv("TROUPE_LATE_LOSSES");
    return value != nullptr && std::string_view{value} == "1";
  }();
  return !device.is_cpu() || on_cpu_too;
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

void note_gpu(snapshot& into, at::Device device) {
  if (!device.is_cpu()) into.own.index.metadata[gpu_key] = gpu_description(device);
}

void warn_of_other_gpu(const safetensors_reader& checkpoint, at::Device device, const job_setup& setup) {
  const auto saved_on = checkpoint.index().metadata.find(gpu_key);
  if (saved_on == checkpoint.index().metadata.end() || saved_on->second == gpu_description(device)) return;
  setup.report(job_warning{setup.attempt, fmt::format("the checkpoint is from {}, and this is {}, so the weights may "
                                                      "differ from an undisturbed run's",
                                                      saved_on->second, gpu_description(device))});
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
