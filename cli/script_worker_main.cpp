// troupe-script-worker: runs one of a script's jobs at a time for a coordinator, which starts it. It also answers
// `troupe verify`.
#include <fcntl.h>
#include <poll.h>

#include "cli/exit_status.hpp"
#include "cli/serve.hpp"
#include "cli/verifying.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/worker/script/script_engine.hpp"

namespace troupe {
namespace {

int verify_script(const verify_arguments& arguments) {
  fork_servers servers;
  auto [watched, lifeline] = socket_pair();
  int status = exit_failed;
  {
    const descriptor held = std::move(lifeline);
    std::deque<script_engine> engines;
    const engine_supply supply = [&](int number) -> engine& {
      while (std::ssize(engines) <= number)
        engines.emplace_back(servers.requests(), descriptor{::fcntl(held.get(), F_DUPFD_CLOEXEC, 0)});
      return engines[static_cast<std::size_t>(number)];
    };
    status = verify_in_worker(supply, arguments, [](training_model& /*model*/) { return std::vector<std::string>{}; });
  }
  // Until the jobs' keepers are gone too.
  constexpr int patience_ms = 10'000;
  pollfd released{.fd = watched.get()};
  ::poll(&released, 1, patience_ms);
  return status;
}

int dispatch(int count, char** arguments) {
  CLI::App app{"Started by troupe. Use `troupe` itself.", "troupe-script-worker"};
  app.require_subcommand(1);
  serve_arguments served;
  add_serve_command(app, served);
  verify_arguments verified;
  CLI::App* verify_app = add_verify_command(app, verified);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (verify_app->parsed()) return verify_script(verified);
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
