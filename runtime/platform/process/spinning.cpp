#include "runtime/platform/process/spinning.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "runtime/platform/process/worker_process.hpp"

namespace troupe {
namespace {

constexpr int spin_millis = 1;

/// The parent's, since OpenMP may have bound this thread to one of them.
std::set<int> allowed_cores() {
  cpu_set_t allowed;
  std::set<int> cores;
  if (::sched_getaffinity(::getppid(), sizeof allowed, &allowed) != 0) return cores;
  for (int core = 0; core < CPU_SETSIZE; ++core)
    if (CPU_ISSET(core, &allowed)) cores.insert(core);
  return cores;
}

}  // namespace

std::map<std::string, std::string> spinning_limits() {
  if (std::getenv("OMP_WAIT_POLICY") != nullptr) return {};
  return {{"KMP_BLOCKTIME", std::to_string(spin_millis)}, {"GOMP_SPINCOUNT", "1000"}};
}

void limit_spinning() {
  for (const auto& [name, value] : spinning_limits()) ::setenv(name.c_str(), value.c_str(), 0);
}

void let_threads_spin(bool may_spin) {
  static const auto set_blocktime = reinterpret_cast<void (*)(int)>(::dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
  static const char* const limit = std::getenv("KMP_BLOCKTIME");
  static const bool is_ours = limit != nullptr && limit == std::to_string(spin_millis);
  if (set_blocktime != nullptr && is_ours) set_blocktime(may_spin ? spin_millis : 0);
}

double busy_ticks_in(std::istream& statistics, const std::set<int>& cores, bool with_niced) {
  double total = 0;
  std::string line;
  // The first line is the sum of all.
  std::getline(statistics, line);
  while (std::getline(statistics, line) && line.starts_with("cpu")) {
    std::istringstream fields{line.substr(3)};
    int core = -1;
    struct {
      double user, niced, system, idle, waiting, interrupts, soft_interrupts;
    } ticks{};
    fields >> core >> ticks.user >> ticks.niced >> ticks.system >> ticks.idle >> ticks.waiting >> ticks.interrupts >>
        ticks.soft_interrupts;
    if (cores.contains(core))
      total += ticks.user + (with_niced ? ticks.niced : 0) + ticks.system + ticks.interrupts + ticks.soft_interrupts;
  }
  return total;
}

bool crowd_meter::is_crowded(pid_t process, std::int64_t threads) {
  constexpr double least_secs = 0.5;
  // An answer comes too late for a short burst, such as an evaluation.
  constexpr double tolerated_secs = 2;
  constexpr double tolerated_cores = 0.5;
  const instant now = std::chrono::steady_clock::now();
  const double elapsed = looked_at_ ? to_seconds(now - *looked_at_) : 0;
  if (threads < 2 || (looked_at_ && elapsed < least_secs)) return crowded_secs_ > tolerated_secs;
  const std::set<int> cores = allowed_cores();
  std::ifstream statistics{"/proc/stat"};
  const bool is_niced = ::getpriority(PRIO_PROCESS, static_cast<id_t>(process)) > 0;
  const double busy_secs = busy_ticks_in(statistics, cores, is_niced) / static_cast<double>(::sysconf(_SC_CLK_TCK));
  const double before = std::exchange(others_secs_, busy_secs - cpu_seconds(process));
  const double spare_secs = (static_cast<double>(std::ssize(cores) - threads) + tolerated_cores) * elapsed;
  crowded_secs_ = others_secs_ - before > spare_secs ? crowded_secs_ + elapsed : 0;
  looked_at_ = now;
  return crowded_secs_ > tolerated_secs;
}

}  // namespace troupe
