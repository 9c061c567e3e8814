#include "runtime/coordinator/machine/outlet_helper.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/credential_shapes.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/spawning.hpp"

namespace troupe {

python_choice python_choice::usual() { return {default_python()}; }

python_choice python_choice::of(const trial_config& config) {
  const auto* script = std::get_if<script_config>(&config.engine_config);
  if (script == nullptr) return usual();
  return {script->python.empty() ? default_python() : script->python, script->variables()};
}

void outlet_helper::start() {
  auto [ours, theirs] = socket_pair();
  const process_spec spec{.command = {python_.program, package_bootstrap(), "outlet"},
                          .output = "/dev/null",
                          .channel = std::move(theirs),
                          .environment = python_.environment};
  if (const int problem = spawn_process(spec, pid_); problem != 0)
    throw outlet_error{fmt::format("cannot start {}: {}\n  fix: set TROUPE_PYTHON to a Python of version 3.10 or later",
                                   python_.program, error_text(problem))};
  socket_ = frame_socket{std::move(ours)};
}

void outlet_helper::end() {
  const std::scoped_lock lock{mutex_};
  if (pid_ == 0) return;
  ::kill(-pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

frames::outlet_done outlet_helper::exchange(const std::function<void(std::span<const int>)>& send, double patience_secs,
                                            int content) {
  auto [ours, theirs] = socket_pair();
  {
    const std::scoped_lock lock{mutex_};
    if (pid_ == 0) start();
    const std::array descriptors{theirs.get(), content};
    send(std::span{descriptors}.first(content < 0 ? 1 : 2));
    theirs = descriptor{};
  }
  const frame_socket answers{std::move(ours)};
  const instant deadline = std::chrono::steady_clock::now() + from_seconds(patience_secs);
  bool has_come = false;
  // A signal ends a wait early.
  while (!has_come && std::chrono::steady_clock::now() < deadline) has_come = answers.is_readable(200);
  const std::optional<json> answer = has_come ? answers.receive() : std::nullopt;
  if (!answer) {
    end();
    throw outlet_error{has_come ? python_.program + " has ended before it answered"
                                : "there was no answer in " + time_span(patience_secs)};
  }
  if (frames::is<frames::outlet_done>(*answer)) return frames::read<frames::outlet_done>(*answer);
  throw outlet_error{replace_credentials(frames::read<frames::unusable>(*answer).text,
                                         [](const std::string& /*found*/) { return "(hidden)"; })};
}

}  // namespace troupe
