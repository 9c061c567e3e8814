#include "runtime/worker/script/job_process.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <csignal>

#include "runtime/core/base/errors.hpp"
#include "runtime/platform/process/descendants.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/platform/process/memory_advice.hpp"
#include "runtime/platform/process/worker_process.hpp"

namespace troupe {

std::vector<pid_t> fork_access::processes() const {
  if (const pid_t server = awaited_server) return {server};
  const pid_t keeper = job_keeper;
  return keeper != 0 ? descendants_of(keeper) : std::vector<pid_t>{};
}

job_process::job_process(fork_access& access, const frames::interpreter& setup, const frames::fork& request,
                         std::vector<int> descriptors, duration patience)
    : access_{access} {
  start_counting_memory_kills();
  if (access.lifeline) descriptors.push_back(access.lifeline.get());
  frames::unusable failure{"the Python that starts its jobs has ended", true};
  // A server's death is no fault of this job's.
  for (int tries_left = 3; tries_left > 0 && failure.was_killed; --tries_left) {
    connection_ = connect_to_fork_server(access.requests.get(), setup);
    std::optional<json> answer = connection_.receive();
    if (answer && frames::is<frames::server>(*answer)) {
      connection_.send(request, descriptors);
      answer = await_server(frames::read<frames::server>(*answer).pid, patience);
    }
    if (!answer) continue;
    if (frames::is<frames::unusable>(*answer)) {
      failure = frames::read<frames::unusable>(*answer);
      continue;
    }
    const auto [job, keeper] = frames::read<frames::forked>(*answer);
    if (job <= 1 || keeper <= 1) refuse_frame("it names no process");
    access.job = pid_ = job;
    access.job_keeper = keeper;
    return;
  }
  throw job_error{failure.was_killed ? failure_kind::crash : failure_kind::misuse, failure.text};
}

std::optional<json> job_process::await_server(pid_t server, duration patience) {
  constexpr int look_every_ms = 200;
  access_.awaited_server = server;
  activity_probe is_busy;
  for (instant moved = std::chrono::steady_clock::now(); !connection_.is_readable(look_every_ms);) {
    if (is_busy({server})) moved = std::chrono::steady_clock::now();
    // It holds this connection, so its number belongs to no other process.
    if (std::chrono::steady_clock::now() - moved > patience) ::kill(server, SIGKILL);
  }
  access_.awaited_server = 0;
  return connection_.receive();
}

std::string job_process::end() {
  access_.job = 0;
  ::shutdown(connection_.get(), SHUT_WR);
  const std::optional<json> frame = connection_.receive();
  access_.job_keeper = 0;
  if (!frame) {
    ::kill(-pid_, SIGKILL);
    return "ended with the process that watched over it";
  }
  const int code = frames::read<frames::exited>(*frame).code;
  return code < 0 ? killed_by(-code) : fmt::format("exited with status {}", code);
}

}  // namespace troupe
