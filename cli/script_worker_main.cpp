// troupe-script-worker: runs one of a script's jobs at a time for a coordinator, which starts it. It also answers
// `troupe verify`.
#include "cli/exit_status.hpp"
#include "cli/serve.hpp"
#include "cli/verifying.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/script/script_engine.hpp"

namespace troupe {
namespace {

std::vector<leak> leaks_of_script(training_model& model) {
  std::vector<leak> leaks;
  for (const frames::leak& found : dynamic_cast<script_training&>(model).leaks())
    leaks.push_back({found.name, found.is_module});
  return leaks;
}

int dispatch(int count, char** arguments) {
  CLI::App app{"Started by troupe. Use `troupe` itself.", "troupe-script-worker"};
  app.require_subcommand(1);
  serve_arguments served;
  CLI::App* serve_app = add_serve_command(app, served);
  bool warm = false;
  interpreter_setup interpreter;
  serve_app->add_flag("--warm", warm);
  serve_app->add_option("--python", interpreter.python);
  serve_app->add_option("--preload", interpreter.preload)->allow_extra_args(false);
  verify_arguments verified;
  CLI::App* verify_app = add_verify_command(app, verified);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (verify_app->parsed()) {
    script_engine engine;
    return verify_in_worker(engine, verified, leaks_of_script);
  }
  serve(served, [&](executor& /*compute*/) {
    auto engine = std::make_unique<script_engine>();
    if (warm) engine->warm_up(interpreter);
    return engine;
  });
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  troupe::limit_spinning();
  try {
    troupe::exit_now(troupe::dispatch(count, arguments));
  } catch (const std::exception& error) {
    troupe::exit_now(troupe::report_error(error));
  }
}
