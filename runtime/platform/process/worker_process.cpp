#include "runtime/platform/process/worker_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>
#include <fstream>

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/platform/process/descendants.hpp"

namespace troupe {
namespace {

/// By `read`, from the disk through a memory map, and from the network into a file.
std::int64_t bytes_read(pid_t process) {
  std::ifstream counters{fmt::format("/proc/{}/io", process)};
  std::int64_t total = 0;
  std::int64_t value = 0;
  for (std::string name; counters >> name >> value;)
    if (name == "rchar:" || name == "wchar:" || name == "read_bytes:") total += value;
  return total;
}

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

void overhear(int /*number*/) {}

/// With a handler rather than SIG_IGN, which the programs that a task starts would inherit.
void survive(int number) {
  struct sigaction action{};
  action.sa_handler = overhear;
  action.sa_flags = SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

thread_local sigset_t mask_before_fork;

/// Or a signal that is sent right after the fork would still meet the worker's handler.
void hold_stop_signals() {
  sigset_t held;
  sigemptyset(&held);
  for (const int number : stop_signals) sigaddset(&held, number);
  ::pthread_sigmask(SIG_BLOCK, &held, &mask_before_fork);
}

void release_stop_signals() { ::pthread_sigmask(SIG_SETMASK, &mask_before_fork, nullptr); }

/// A fork keeps handlers, and a process pool ends its workers with SIGTERM.
void obey_stop_signals() {
  for (const int number : stop_signals)
    if (struct sigaction present{}; ::sigaction(number, nullptr, &present) == 0 && present.sa_handler == overhear)
      std::signal(number, SIG_DFL);
  release_stop_signals();
}

}  // namespace

descriptor bind_to_coordinator(int coordinator_pid) {
  descriptor lifeline = fork_under_keeper(coordinator_pid);
  std::ranges::for_each(stop_signals, survive);
  // A closed pipe or a file size limit then comes as an error that can be handled.
  for (const int number : {SIGPIPE, SIGXFSZ}) survive(number);
  ::pthread_atfork(hold_stop_signals, release_stop_signals, obey_stop_signals);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  return lifeline;
}

void keep_freed_memory() {
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  ::mallopt(M_MXFAST, 0);  // Freeing a tensor would merge these bins again, many times a step.
}

double cpu_seconds(pid_t process) {
  clockid_t clock = 0;
  timespec used{};
  if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &used) != 0) return 0;
  return static_cast<double>(used.tv_sec) + (1e-9 * static_cast<double>(used.tv_nsec));
}

void log_to(const path& file) {
  const descriptor log{::open(anchored(file).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)};
  if (!log) return;
  std::fflush(nullptr);
  ::dup2(log.get(), STDOUT_FILENO);
  ::dup2(log.get(), STDERR_FILENO);
}

activity_probe::usage activity_probe::usage_of(pid_t process) { return {cpu_seconds(process), bytes_read(process)}; }

bool activity_probe::with_own(const std::function<std::vector<pid_t>()>& find_others) {
  const usage own = usage_of(::getpid());
  const bool is_busy = look(find_others(), {own.cpu_seconds - own_.cpu_seconds, own.bytes - own_.bytes});
  // Looking for the others reads and computes too, which must not pass for progress next time.
  own_ = usage_of(::getpid());
  return is_busy;
}

bool activity_probe::look(const std::vector<pid_t>& processes, usage since_last) {
  constexpr double idle_share = 0.02;
  constexpr double one_heartbeat_secs = 0.002;
  constexpr std::int64_t own_reading = 1024;
  const instant now = std::chrono::steady_clock::now();
  std::map<pid_t, usage> seen;
  for (const pid_t process : processes) {
    const usage total = usage_of(process);
    since_last.cpu_seconds += total.cpu_seconds - seen_[process].cpu_seconds;
    since_last.bytes += total.bytes - seen_[process].bytes;
    seen[process] = total;
  }
  const double least_cpu_seconds = std::max(one_heartbeat_secs, idle_share * to_seconds(now - looked_at_));
  seen_ = std::move(seen);
  looked_at_ = now;
  return since_last.bytes > own_reading || since_last.cpu_seconds > least_cpu_seconds;
}

}  // namespace troupe
