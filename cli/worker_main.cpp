// troupe-worker: does one job at a time for a coordinator, which starts it. It also answers `troupe predict`
// and `troupe verify`.
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <fcntl.h>

#include "cli/exit_status.hpp"
#include "cli/predict_options.hpp"
#include "cli/serve.hpp"
#include "cli/verifying.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/platform/process/spinning.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/libtorch/engine/torch_engine.hpp"

namespace troupe {
namespace {

int predict_command(const predict_request& request) {
  // What the user's model prints must not end up among the predictions.
  std::FILE* results = ::fdopen(::dup(STDOUT_FILENO), "w");
  if (results == nullptr) throw storage_error{"cannot write the predictions: " + error_text()};
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto write = [results](std::string_view lines) {
    if (std::fwrite(lines.data(), 1, lines.size(), results) != lines.size() || std::fflush(results) != 0)
      throw storage_error{"cannot write the predictions: " + error_text()};
  };
  predict(request, write, print_warning);
  return exit_done;
}

int dispatch(int count, char** arguments) {
  CLI::App app{"Started by troupe. Use `troupe` itself.", "troupe-worker"};
  app.set_version_flag("--version", "troupe " TROUPE_VERSION " (LibTorch " + torch_version() + ")");
  app.require_subcommand(1);
  serve_arguments served;
  CLI::App* serve_app = add_serve_command(app, served);
  bool with_python = false;
  serve_app->add_flag("--python", with_python);
  verify_arguments verified;
  CLI::App* verify_app = add_verify_command(app, verified);
  predict_request request;
  add_predict_command(app, request);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (serve_app->parsed())
    serve(served, [&](executor& compute, descriptor /*lifeline*/) {
      if (with_python) compute.post(start_python_early);
      return make_torch_engine();
    });
  if (verify_app->parsed()) {
    const std::unique_ptr<engine> only = make_torch_engine();
    return verify_in_worker([&](int /*number*/) -> engine& { return *only; }, verified, leaks_of);
  }
  return predict_command(request);
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  troupe::keep_freed_memory();
  troupe::limit_spinning();
  try {
    troupe::exit_now(troupe::dispatch(count, arguments));
  } catch (const std::exception& error) {
    troupe::exit_now(troupe::report_error(error));
  }
}
