// troupe-script-worker: runs one of a script's jobs at a time for a coordinator, which starts it. It also answers
// `troupe verify`.
#include <poll.h>

#include "cli/exit_status.hpp"
#include "cli/serve.hpp"
#include "cli/verifying.hpp"
#include "runtime/platform/process/fork_servers.hpp"
#include "runtime/worker/script/script_engine.hpp"

namespace troupe {
namespace {

std::vector<leak> leaks_of_script(training_model& model) {
  std::vector<leak> leaks;
  for (const frames::leak& found : dynamic_cast<script_training&>(model).leaks())
    leaks.push_back({found.name, found.is_module});
  return leaks;
}

int verify_script(const verify_arguments& arguments) {
  fork_servers servers;
  auto [watched, lifeline] = socket_pair();
  int status = exit_failed;
  {
    script_engine engine{servers.requests(), std::move(lifeline)};
    status = verify_in_worker(engine, arguments, leaks_of_script);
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
