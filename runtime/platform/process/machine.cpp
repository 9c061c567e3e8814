#include "runtime/platform/process/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <thread>

#include "runtime/core/base/file_system.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

int available_cores() {
  cpu_set_t allowed;
  int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream{"/sys/fs/cgroup/cpu.max"} >> quota >> period && period > 0)
    cores = static_cast<int>(std::min<std::int64_t>(cores, (quota + period - 1) / period));
  return std::max(cores, 1);
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace troupe
