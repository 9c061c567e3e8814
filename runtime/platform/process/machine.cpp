#include "runtime/platform/process/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/cgroup.hpp"

namespace troupe {

int available_cores() {
  cpu_set_t allowed;
  int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  if (const auto quota = cgroup{}.cores(); quota && *quota < cores) cores = static_cast<int>(*quota);
  return std::max(cores, 1);
}

std::int64_t available_memory() {
  const std::int64_t installed = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return std::min(installed, cgroup{}.memory_bytes().value_or(installed));
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace troupe
