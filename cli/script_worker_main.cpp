// troupe-script-worker: runs one of a script's jobs at a time for a coordinator, which starts it. It also answers
// `troupe verify` and `troupe replay`.
#include <fcntl.h>
#include <poll.h>

#include "cli/exit_status.hpp"
#include "cli/replaying.hpp"
#include "cli/serve.hpp"
#include "cli/verifying.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/worker/script/script_engine.hpp"

namespace troupe {
namespace {

/// `work` gets a way to a fork server of this process's own.
int with_fork_server(const std::function<int(const std::function<fork_access()>&)>& work) {
  fork_servers servers;
  auto [watched, lifeline] = socket_pair();
  int status = exit_failed;
  try {
    const descriptor held = std::move(lifeline);
    status = work([&] { return fork_access{servers.requests(), descriptor{::fcntl(held.get(), F_DUPFD_CLOEXEC, 0)}}; });
  } catch (const std::exception& error) {
    status = report_error(error);
  }
  // Until the jobs' keepers are gone too.
  constexpr int patience_ms = 10'000;
  pollfd released{.fd = watched.get()};
  ::poll(&released, 1, patience_ms);
  return status;
}

int verify_script(const verify_arguments& arguments) {
  return with_fork_server([&](const std::function<fork_access()>& connect) {
    std::deque<script_engine> engines;
    const engine_supply supply = [&](int number) -> engine& {
      while (std::ssize(engines) <= number) {
        fork_access access = connect();
        engines.emplace_back(std::move(access.requests), std::move(access.lifeline));
      }
      return engines[static_cast<std::size_t>(number)];
    };
    return verify_in_worker(supply, arguments, [](training_model& /*model*/) { return std::vector<std::string>{}; });
  });
}

int replay_script(const std::string& file) {
  const auto request = json_as<replay_request>(json::parse(read_whole(real_file_system(), file)));
  return with_fork_server([&](const std::function<fork_access()>& connect) {
    return replay_in_worker(script_host{.forks = connect()}, request);
  });
}

int dispatch(int count, char** arguments) {
  CLI::App app{"Started by troupe. Use `troupe` itself.", "troupe-script-worker"};
  app.require_subcommand(1);
  serve_arguments served;
  add_serve_command(app, served);
  verify_arguments verified;
  CLI::App* verify_app = add_verify_command(app, verified);
  std::string request_file;
  CLI::App* replay_app = app.add_subcommand("replay", "Make steps of a run again");
  replay_app->add_option("REQUEST", request_file)->required();
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (verify_app->parsed()) return verify_script(verified);
  if (replay_app->parsed()) return replay_script(request_file);
  serve(served, [](executor& /*compute*/, descriptor lifeline) {
    return std::make_unique<script_engine>(descriptor{fork_requests_descriptor}, std::move(lifeline));
  });
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  try {
    troupe::exit_now(troupe::dispatch(count, arguments));
  } catch (const std::exception& error) {
    troupe::exit_now(troupe::report_error(error));
  }
}
