#include "runtime/platform/process/memory_advice.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/cgroup.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

constexpr const char* use_less = "use a smaller model or batch, or fewer --slots";

/// C++, PyTorch's allocator for the CPU, Python and NumPy, and the C library. They share no type of exception.
constexpr std::array signs_of_no_memory{"std::bad_alloc", "DefaultCPUAllocator", "MemoryError",
                                        "Cannot allocate memory"};
/// How threads and the loader fail at a `ulimit`. Without one, these have other causes.
constexpr std::array signs_of_a_ulimit{"failed to map segment", "can't start new thread",
                                       "Resource temporarily unavailable"};

/// "`ulimit -v` of 8.0 GiB", or empty.
std::string memory_ulimit() {
  for (const auto& [resource, flag] : {std::pair{RLIMIT_AS, 'v'}, std::pair{RLIMIT_DATA, 'd'}})
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      return fmt::format("`ulimit -{}` of {}", flag, byte_count(static_cast<std::int64_t>(limit.rlim_cur)));
  return {};
}

std::string memory_and_fix() {
  const std::string amount = byte_count(available_memory());
  if (cgroup{}.memory_bytes() == available_memory())
    return fmt::format("this container or job may use {}\n  fix: {}, or ask for more (docker --memory, sbatch --mem)",
                       amount, use_less);
  return fmt::format("this machine has {}\n  fix: {}", amount, use_less);
}

std::atomic<std::int64_t>& memory_kills_explained() {
  static std::atomic<std::int64_t> count = cgroup{}.memory_kills().value_or(0);
  return count;
}

}  // namespace

std::string with_memory_advice(std::string failure) {
  const auto shows = [&](const char* sign) { return failure.find(sign) != std::string::npos; };
  if (shows("\n  fix: ")) return failure;
  if (shows("CUDA out of memory") || shows("torch.OutOfMemoryError") || shows("CUDA error: out of memory"))
    return failure +
           "\nthe GPU ran out of memory\n  fix: use a smaller batch with a higher update_frequency, a lower precision, "
           "or fewer jobs on one GPU";
  const std::string ulimit = memory_ulimit();
  if (!std::ranges::any_of(signs_of_no_memory, shows) &&
      (ulimit.empty() || !std::ranges::any_of(signs_of_a_ulimit, shows)))
    return failure;
  if (ulimit.empty()) return failure + "\nit ran out of memory: " + memory_and_fix();
  return fmt::format("{}\nit ran out of memory under a {}\n  fix: raise that limit, or use a smaller model or batch",
                     failure, ulimit);
}

void start_counting_memory_kills() { memory_kills_explained(); }

std::string memory_advice_for_death(int signal_number) {
  if (signal_number == SIGKILL) {
    if (cgroup{}.memory_kills().value_or(0) <= memory_kills_explained()) return {};
    ++memory_kills_explained();
    return ", and the kernel has killed a process here for lack of memory: " + memory_and_fix();
  }
  const std::string ulimit = memory_ulimit();
  if (ulimit.empty() || (signal_number != 0 && signal_number != SIGABRT && signal_number != SIGSEGV)) return {};
  return fmt::format(
      ", perhaps for lack of memory under a {}\n  fix: raise that limit; PyTorch maps far more than it uses", ulimit);
}

}  // namespace troupe
