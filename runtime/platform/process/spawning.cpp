#include "runtime/platform/process/spawning.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/memory_advice.hpp"

namespace troupe {
namespace {

constexpr std::array signal_names{"HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",  "FPE",
                                  "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM", "STKFLT",
                                  "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",  "XCPU",
                                  "XFSZ", "VTALRM", "PROF", "WINCH", "POLL", "PWR",  "SYS"};

std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry)
    if (const std::string text = *entry; !changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  for (const auto& [name, value] : changes) entries.push_back(name + "=" + value);
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// From here to `become`, the child still shares this process's memory, and so makes nothing but system calls.

void close_all_at_exec() {
  const int listing = ::open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 4096> entries{};
  for (long size = 0; (size = ::syscall(SYS_getdents64, listing, entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
      if (const auto number = static_cast<int>(std::strtol(entry->d_name, nullptr, 10)); number > STDERR_FILENO)
        ::fcntl(number, F_SETFD, FD_CLOEXEC);
      at += entry->d_reclen;
    }
  }
}

bool take_descriptors(const process_spec& spec) {
  const int logged =
      spec.output.empty() ? STDERR_FILENO : ::open(spec.output.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666);
  const int output = spec.output_stream ? spec.output_stream.get() : logged;
  // In the order of their numbers. Standard output is for results.
  std::array given{spec.input ? spec.input.get() : ::open("/dev/null", O_RDONLY), output, output, spec.channel.get(),
                   spec.fork_requests.get()};
  if (given[0] < 0 || output < 0) return false;
  close_all_at_exec();
  // One may have the number that another is to get.
  for (int& each : given) each = ::fcntl(each, F_DUPFD_CLOEXEC, given.size());
  for (int number = 0; const int each : given) ::dup2(each, number++);
  return true;
}

void reset_signals(bool is_worker) {
  sigset_t blocked;
  sigemptyset(&blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction present{};
    ::sigaction(number, nullptr, &present);
    // What the command's own parent had it ignore must not reach the programs that a task starts.
    if (present.sa_handler != SIG_IGN || is_worker || number == SIGPIPE || number == SIGXFSZ) ::signal(number, SIG_DFL);
    if (is_worker && (number == SIGINT || number == SIGTERM || number == SIGHUP)) sigaddset(&blocked, number);
  }
  ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
}

/// Returns only if it fails, with an errno.
[[gnu::noinline]] int become(const process_spec& spec, char** words, char** variables) {
  ::setpgid(0, 0);
  // Some terminals stop a background process that writes to them, but only if they are its own.
  if (spec.is_worker) ::ioctl(::open("/dev/tty", O_RDONLY | O_NONBLOCK), TIOCNOTTY);
  if (!take_descriptors(spec) || (!spec.directory.empty() && ::chdir(spec.directory.c_str()) != 0)) return errno;
  reset_signals(spec.is_worker);
  ::execvpe(words[0], words, variables);
  return errno;
}

/// posix_spawn can close descriptors and change the directory only in a newer glibc than clusters have.
[[gnu::noinline]] pid_t start_child(const process_spec& spec, char** words, char** variables, volatile int& problem) {
  const pid_t child = ::vfork();  // NOLINT(*vfork,*unsafe-functions)
  if (child != 0) return child;
  problem = become(spec, words, variables);  // NOLINT(clang-analyzer-unix.Vfork)
  ::_exit(EXIT_FAILURE);
}

}  // namespace

int spawn_process(const process_spec& spec, pid_t& pid) {
  start_counting_memory_kills();
  std::vector<std::string> words = spec.command;
  std::vector<std::string> entries = environment_with(spec.environment);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  volatile int problem = 0;
  const pid_t child = start_child(spec, pointers_to(words).data(), pointers_to(entries).data(), problem);
  if (child < 0) problem = errno;
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (problem == 0) pid = child;
  if (problem != 0 && child > 0) ::waitpid(child, nullptr, 0);
  return problem;
}

std::string killed_by(int signal_number) {
  const auto place = static_cast<std::size_t>(signal_number - 1);
  const std::string death = place < signal_names.size() ? fmt::format("was killed by SIG{}", signal_names[place])
                                                        : fmt::format("was killed by signal {}", signal_number);
  if (signal_number == SIGBUS) return death + ", as when an array's file is cut short, or /dev/shm is full";
  return death + memory_advice_for_death(signal_number);
}

std::pair<descriptor, descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw link_error{"no socket: " + error_text()};
  return {descriptor{ends[0]}, descriptor{ends[1]}};
}

}  // namespace troupe
