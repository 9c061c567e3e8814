#include "runtime/platform/process/descendants.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "runtime/platform/process/process_table.hpp"

namespace troupe {
namespace {

static_assert(end_worker_signal == SIGUSR1);

std::multimap<pid_t, pid_t> children_by_parent() {
  std::multimap<pid_t, pid_t> children;
  for (const std::string& name : real_file_system().list("/proc")) {
    std::string line;
    if (std::isdigit(name.front()) == 0 || !std::getline(std::ifstream{"/proc/" + name + "/stat"}, line, '\0'))
      continue;
    // After the command's name, which may hold anything, come the state and the parent.
    char state = 0;
    pid_t parent = 0;
    if (std::istringstream{line.substr(line.rfind(')') + 1)} >> state >> parent)
      children.emplace(parent, std::stoi(name));
  }
  return children;
}

/// A process that is stuck in the kernel must not hold everything up.
constexpr std::chrono::milliseconds longest_dying{8000};

void end_descendants() {
  const instant deadline = std::chrono::steady_clock::now() + longest_dying;
  for (bool any = true; any && std::chrono::steady_clock::now() < deadline;) {
    const std::vector<pid_t> left = descendants_of(::getpid());
    for (const pid_t pid : left) ::kill(pid, SIGKILL);
    any = !left.empty();
    if (any) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    for (const pid_t pid : left)
      if (::waitpid(pid, nullptr, WNOHANG) == pid) remove_openmp_mark(pid);
  }
}

[[noreturn]] void exit_as(int status) {
  if (WIFEXITED(status)) std::_Exit(WEXITSTATUS(status));
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(status), SIG_DFL);
  sigset_t cause;
  sigemptyset(&cause);
  sigaddset(&cause, WTERMSIG(status));
  ::sigprocmask(SIG_UNBLOCK, &cause, nullptr);
  std::raise(WTERMSIG(status));
  std::_Exit(EXIT_FAILURE);
}

[[noreturn]] void keep(pid_t worker, const sigset_t& awaited, int lifeline) {
  ::prctl(PR_SET_NAME, "troupe-keeper");
  while (true) {
    if (::sigwaitinfo(&awaited, nullptr) == end_worker_signal) ::kill(worker, SIGKILL);
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      remove_openmp_mark(ended);
      if (ended != worker) continue;
      end_descendants();
      pollfd released{.fd = lifeline};
      ::poll(&released, 1, longest_dying.count());
      exit_as(status);
    }
  }
}

}  // namespace

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children = children_by_parent();
  std::vector<pid_t> found{ancestor};
  for (std::size_t next = 0; next < found.size(); ++next) {
    const auto [first, last] = children.equal_range(found[next]);
    for (auto child = first; child != last; ++child) found.push_back(child->second);
    children.erase(first, last);
  }
  found.erase(found.begin());
  return found;
}

void remove_openmp_mark(pid_t ended) {
  ::unlink(("/dev/shm/__KMP_REGISTERED_LIB_" + std::to_string(ended) + "_" + std::to_string(::getuid())).c_str());
}

descriptor fork_under_keeper(pid_t owner) {
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  sigaddset(&awaited, end_worker_signal);
  ::sigprocmask(SIG_BLOCK, &awaited, nullptr);
  ::prctl(PR_SET_PDEATHSIG, end_worker_signal);
  if (::getppid() != owner) std::_Exit(EXIT_FAILURE);
  // A process below this one that loses its parent becomes this one's child, and so stays in reach.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  auto [watched, lifeline] = socket_pair();
  const pid_t keeper = ::getpid();
  const pid_t worker = ::fork();
  if (worker < 0) throw std::system_error{errno, std::generic_category(), "cannot start a worker"};
  if (worker > 0) {
    for (const int workers_own : {channel_descriptor, lifeline.get()}) ::close(workers_own);
    keep(worker, awaited, watched.get());
  }
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != keeper) std::_Exit(EXIT_FAILURE);
  return std::move(lifeline);
}

}  // namespace troupe
