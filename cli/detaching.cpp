#include "cli/detaching.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "cli/exit_status.hpp"
#include "runtime/platform/process/process_table.hpp"
#include "runtime/platform/process/worker_process.hpp"

namespace troupe {
namespace {

pid_t detached_child = 0;

[[noreturn]] void await_checks(const descriptor& from_child, const descriptor& printed) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    std::signal(number, [](int heard) { ::kill(detached_child, heard); });
  char word = 0;
  int status = 0;
  if (::read(from_child.get(), &word, 1) != 1) ::waitpid(detached_child, &status, 0);
  const std::string text = read_whole(real_file_system(), "/proc/self/fd/" + std::to_string(printed.get()));
  std::fwrite(text.data(), 1, text.size(), stderr);
  std::_Exit(WIFSIGNALED(status) ? exit_for_signal(WTERMSIG(status)) : WEXITSTATUS(status));
}

}  // namespace

detachment::detachment() {
  auto [parents_end, own_end] = socket_pair();
  // Not the terminal or a pipe, which the first workers would hold open for as long as they live.
  const descriptor printed{::memfd_create("output", MFD_CLOEXEC)};
  detached_child = printed ? ::fork() : -1;
  if (detached_child < 0) throw std::runtime_error{"cannot detach: " + error_text()};
  if (detached_child > 0) {
    own_end = descriptor{};
    await_checks(parents_end, printed);
  }
  ::setsid();
  ::dup2(descriptor{::open("/dev/null", O_RDONLY | O_CLOEXEC)}.get(), STDIN_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(printed.get(), stream);
  to_parent_ = std::move(own_end);
}

void detachment::leave(const path& log) {
  print_line("it goes on without this terminal; see `troupe status`, `troupe stop`, and " + log.string());
  finish_printing();
  log_to(log);
  ::send(to_parent_.get(), "!", 1, MSG_NOSIGNAL);
}

}  // namespace troupe
