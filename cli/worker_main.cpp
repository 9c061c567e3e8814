// troupe-worker: does one job at a time for a coordinator, which starts it. It also answers `troupe predict`.
#include <caf/actor_system.hpp>
#include <caf/send.hpp>
#include <fcntl.h>

#include "actors/worker.hpp"
#include "actors/worker_link.hpp"
#include "cli/exit_status.hpp"
#include "cli/predict_options.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/process_table.hpp"
#include "runtime/platform/process/worker_process.hpp"
#include "runtime/worker/libtorch/engine/torch_engine.hpp"
#include "runtime/worker/loops/remote_files.hpp"

namespace troupe {
namespace {

[[noreturn]] void serve(worker_id id, int coordinator_pid, const node_membership& membership, bool with_python) {
  bind_to_coordinator(coordinator_pid);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  ::fcntl(channel_descriptor, F_SETFD, FD_CLOEXEC);
  linked_system_config config;
  caf::actor_system system{config};
  const worker_pool_actor pool = connect_to_pool(system, descriptor{channel_descriptor});
  if (!pool) exit_now(exit_failed);

  const std::unique_ptr<engine> learning = make_torch_engine();
  task_queue compute;
  if (with_python) compute.post(start_python_early);
  thread_executor disk{"troupe.disk"};
  std::optional<remote_files> remote;
  if (!membership.session.empty()) remote.emplace(membership, id);
  const auto settle_in = [&](job_setup& setup) {
    if (remote) return remote->settle_in(setup);
    log_to(setup.run_directory / layout::log(setup.attempt.trial, setup.attempt.job));
  };
  job_files& files = remote ? static_cast<job_files&>(*remote) : real_file_system();
  const worker_actor worker = spawn_worker(system, {*learning, files, compute, disk, activity_probe{}, settle_in});
  caf::anon_send(pool, worker_connected{id, ::getpid()}, worker);
  // Tasks run on the main thread, as Python expects, until the coordinator kills this process.
  compute.run();
  exit_now(exit_done);
}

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
  worker_id id = 0;
  int coordinator_pid = 0;
  CLI::App* serve_app = app.add_subcommand("serve", "Do jobs for the coordinator at the other end of descriptor 3");
  serve_app->add_option("ID", id)->required();
  serve_app->add_option("PARENT_PID", coordinator_pid)->required();
  bool with_python = false;
  serve_app->add_flag("--python", with_python);
  node_membership membership;
  serve_app->add_option("--join", membership.join_file);
  serve_app->add_option("--session", membership.session);
  serve_app->add_option("--cache", membership.cache);
  serve_app->add_option("--cache-bytes", membership.cache_bytes);
  serve_app->add_option("--scratch", membership.scratch);
  predict_request request;
  add_predict_command(app, request);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (serve_app->parsed()) serve(id, coordinator_pid, membership, with_python);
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
