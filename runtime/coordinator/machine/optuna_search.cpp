#include "runtime/coordinator/machine/optuna_search.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/coordinator/machine/search_frames.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {

optuna_search::optuna_search(const run_config& config)
    : python_{default_python()},
      origin_{config.document().origin({"sweep", "search"}) + ": sweep.search"},
      seed_{config.seed()},
      space_{to_text(config.sweep().value().resolved.at("space"))} {
  if (const auto* script = std::get_if<script_config>(&config.first().engine_config)) {
    if (!script->python.empty()) python_ = script->python;
    environment_ = script->variables();
  }
  start();
}

optuna_search::~optuna_search() {
  thread_.reset();
  stop();
}

void optuna_search::start() {
  auto [ours, theirs] = socket_pair();
  const timeval patience{.tv_sec = 600};
  ::setsockopt(ours.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  socket_ = frame_socket{std::move(ours)};
  process_spec spec{.command = {python_, package_bootstrap(), "optuna_search"},
                    .channel = std::move(theirs),
                    .environment = environment_};
  const int problem = spawn_process(spec, pid_);
  spec.channel = descriptor{};
  if (problem != 0) {
    pid_ = 0;
    throw input_error{origin_, fmt::format("cannot start {}: {}", python_, error_text(problem)),
                      "set TROUPE_PYTHON to a Python that has Optuna"};
  }
  const json greeting = socket_.receive().value_or(frames::written(frames::unusable{"it ended at once"}));
  if (frames::is<frames::started>(greeting)) return;
  stop();
  throw input_error{origin_,
                    fmt::format("TPE needs Optuna, and {} cannot import it: {}", python_,
                                frames::read<frames::unusable>(greeting).text),
                    python_ + " -m pip install optuna"};
}

void optuna_search::stop() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void optuna_search::ask(search_request request, std::function<void(values_chosen)> answer, failure_sink fail) {
  thread_->post([this, request = std::move(request), answer = std::move(answer), fail = std::move(fail)] {
    try {
      answer({choose(request)});
    } catch (const std::exception& error) {
      fail(fmt::format("Optuna could not choose the next trial: {}", error.what()));
    }
  });
}

json_text optuna_search::choose(const search_request& request) {
  const auto seed = static_cast<std::int64_t>(seed_for(seed_, random_use::sweep, {request.point}) >> 32U);
  const frames::search question{seed, request.maximise, space_, request.tried};
  for (int tries_left = 3; tries_left > 0; --tries_left) {
    if (pid_ == 0) start();
    socket_.send(question);
    const std::optional<json> reply = socket_.receive();
    if (reply && frames::is<frames::chosen>(*reply)) return frames::read<frames::chosen>(*reply).values;
    if (reply) throw std::runtime_error{frames::read<frames::unusable>(*reply).text};
    stop();
  }
  throw std::runtime_error{"its process ended three times in a row"};
}

}  // namespace troupe
