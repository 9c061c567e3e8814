#include "runtime/platform/process/worker_process.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>

#include <csignal>
#include <ctime>
#include <fstream>

#include "runtime/core/base/descriptor.hpp"

namespace troupe {
namespace {

/// By `read`, from the disk through a memory map, and from the network into a file.
std::int64_t bytes_read() {
  std::ifstream counters{"/proc/self/io"};
  std::int64_t total = 0;
  std::int64_t value = 0;
  for (std::string name; counters >> name >> value;)
    if (name == "rchar:" || name == "wchar:" || name == "read_bytes:") total += value;
  return total;
}

}  // namespace

void bind_to_coordinator(int coordinator_pid) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != coordinator_pid) std::_Exit(EXIT_FAILURE);
  // A handler rather than SIG_IGN, which the programs that a task starts would inherit.
  struct sigaction ignore{};
  ignore.sa_handler = [](int /*number*/) {};
  ignore.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) ::sigaction(number, &ignore, nullptr);
  // A background process group is stopped for writing to some terminals.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  ::mallopt(M_MXFAST, 0);  // Freeing a tensor would merge these bins again, many times a step.
}

void limit_spinning() {
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) ::setenv("KMP_BLOCKTIME", "1", 0);
}

void log_to(const path& file) {
  const descriptor log{::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
  if (!log) return;
  std::fflush(nullptr);
  ::dup2(log.get(), STDOUT_FILENO);
  ::dup2(log.get(), STDERR_FILENO);
}

bool activity_probe::operator()() {
  constexpr double idle_share = 0.02;
  constexpr double one_heartbeat_secs = 0.002;
  constexpr std::int64_t own_reading = 1024;
  const instant now = std::chrono::steady_clock::now();
  const double elapsed = to_seconds(now - std::exchange(looked_at_, now));
  const double cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const std::int64_t bytes = bytes_read();
  const bool computed =
      cpu_seconds - std::exchange(cpu_seconds_, cpu_seconds) > std::max(one_heartbeat_secs, idle_share * elapsed);
  return bytes - std::exchange(bytes_read_, bytes) > own_reading || computed;
}

}  // namespace troupe
