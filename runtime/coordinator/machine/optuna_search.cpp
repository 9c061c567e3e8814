#include "runtime/coordinator/machine/optuna_search.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/process_table.hpp"

namespace troupe {

optuna_search::optuna_search(const run_config& config)
    : python_{default_python()},
      origin_{config.document().origin({"sweep", "search"}) + ": sweep.search"},
      seed_{config.seed()},
      space_(config.sweep().value().resolved.at("space")) {
  if (const auto* script = std::get_if<script_config>(&config.first().engine_config)) {
    if (!script->python.empty()) python_ = script->python;
    environment_ = script->environment;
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
  process_spec spec{
      .command = {python_, package_file("_search.py")}, .channel = std::move(theirs), .environment = environment_};
  const int problem = spawn_process(spec, pid_);
  spec.channel = descriptor{};
  if (problem != 0) {
    pid_ = 0;
    throw input_error{origin_, fmt::format("cannot start {}: {}", python_, error_text(problem)),
                      "set TROUPE_PYTHON to a Python that has Optuna"};
  }
  const json greeting = socket_.receive().value_or(json{{"type", "failed"}, {"text", "it ended at once"}});
  if (greeting.at("type") == "ready") return;
  stop();
  throw input_error{origin_,
                    fmt::format("TPE needs Optuna, and {} cannot import it: {}", python_, greeting.value("text", "")),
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
      answer({{to_text(choose(request))}});
    } catch (const std::exception& error) {
      fail(fmt::format("Optuna could not choose the next trial: {}", error.what()));
    }
  });
}

json optuna_search::choose(const search_request& request) {
  const json question{{"type", "ask"},
                      {"seed", seed_for(seed_, random_use::sweep, {request.point}) >> 32U},
                      {"maximise", request.maximise},
                      {"space", space_},
                      {"tried", as_json(request.tried)}};
  for (int tries_left = 3; tries_left > 0; --tries_left) {
    if (pid_ == 0) start();
    socket_.send(question);
    const std::optional<json> reply = socket_.receive();
    if (reply && reply->at("type") == "values") return reply->at("values");
    if (reply) throw std::runtime_error{reply->value("text", "")};
    stop();
  }
  throw std::runtime_error{"its process ended three times in a row"};
}

}  // namespace troupe
