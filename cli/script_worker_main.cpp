// troupe-script-worker: runs one of a script's jobs at a time for a coordinator, which starts it. It also answers
// `troupe verify`.
#include <fcntl.h>

#include "cli/exit_status.hpp"
#include "cli/serve.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/script/verification.hpp"

namespace troupe {
namespace {

/// What the script prints is shown once, as it is inspected, and not again for each process after that.
class hidden_errors {
public:
  hidden_errors() { ::dup2(descriptor{::open("/dev/null", O_WRONLY | O_CLOEXEC)}.get(), STDERR_FILENO); }
  hidden_errors(const hidden_errors&) = delete;
  hidden_errors& operator=(const hidden_errors&) = delete;
  ~hidden_errors() { ::dup2(shown_.get(), STDERR_FILENO); }

private:
  descriptor shown_{::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
};

int verify_command(const path& config_file, step_number steps) {
  const config_document document = config_document::parse(read_whole(real_file_system(), config_file), "config.toml");
  script_engine engine;
  task_inspected found;
  try {
    found = engine.inspect(parse_trial_config(document), true);
  } catch (const job_error& error) {
    throw input_error{error.what()};
  }
  const trial_config config = parse_trial_config(document, {.declared = found.script.value().scorers});
  const verification result = [&] {
    const hidden_errors quiet;
    return verify_script(engine, config, steps, [](const job_report& /*any*/) {});
  }();
  print_result(result.report);
  return result.exact ? exit_done : exit_failed;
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
  std::string config_file;
  step_number steps = 0;
  CLI::App* verify_app = app.add_subcommand("verify", "Check that the script of a resolved config is exact");
  verify_app->add_option("CONFIG", config_file)->required();
  verify_app->add_option("STEPS", steps)->required();
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (verify_app->parsed()) return verify_command(config_file, steps);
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
