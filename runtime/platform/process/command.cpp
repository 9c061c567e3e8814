#include "runtime/platform/process/command.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/spawning.hpp"

namespace troupe {

command_result run_command_line(const std::vector<std::string>& words, const std::string& input) {
  using namespace std::chrono_literals;
  const process_spec spec{.command = words,
                          .output_stream = descriptor{::memfd_create("output", MFD_CLOEXEC)},
                          .input = descriptor{::memfd_create("input", MFD_CLOEXEC)}};
  pid_t pid = 0;
  const bool is_written = ::pwrite(spec.input.get(), input.data(), input.size(), 0) == std::ssize(input);
  if (const int problem = is_written ? spawn_process(spec, pid) : errno; problem != 0)
    return {false, false, fmt::format("cannot start {}: {}", words.front(), error_text(problem))};
  const instant deadline = std::chrono::steady_clock::now() + 1min;
  int status = 0;
  while (::waitpid(pid, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      ::kill(-pid, SIGKILL);
      ::waitpid(pid, nullptr, 0);
      return {false, true, words.front() + " has not answered in a minute"};
    }
    std::this_thread::sleep_for(2ms);
  }
  const std::string output = read_whole(real_file_system(), fmt::format("/proc/self/fd/{}", spec.output_stream.get()));
  return {status == 0, true, std::string{trimmed(output)}};
}

}  // namespace troupe
