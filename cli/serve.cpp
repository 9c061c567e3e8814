#include "cli/serve.hpp"

#include <caf/all.hpp>
#include <fcntl.h>
#include <unistd.h>

#include "actors/worker.hpp"
#include "actors/worker_link.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/anchor.hpp"
#include "runtime/core/base/fail_fast.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/process/descendants.hpp"
#include "runtime/platform/process/process_table.hpp"
#include "runtime/platform/process/worker_process.hpp"

namespace troupe {

CLI::App* add_serve_command(CLI::App& app, serve_arguments& arguments) {
  CLI::App* command = app.add_subcommand("serve", "Do jobs for the coordinator at the other end of descriptor 3");
  command->add_option("ID", arguments.worker)->required();
  command->add_option("PARENT_PID", arguments.parent_pid)->required();
  command->add_option("--join", arguments.membership.join_file);
  command->add_option("--session", arguments.membership.session);
  command->add_option("--cache", arguments.membership.cache);
  command->add_option("--cache-bytes", arguments.membership.cache_bytes);
  command->add_option("--scratch", arguments.membership.scratch);
  command->add_option("--fetch-all", arguments.membership.fetches_all);
  return command;
}

void serve(const serve_arguments& arguments,
           const std::function<std::unique_ptr<engine>(executor& compute, descriptor lifeline)>& make_engine) {
  descriptor lifeline = bind_to_coordinator(arguments.parent_pid);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  ::fcntl(channel_descriptor, F_SETFD, FD_CLOEXEC);
  linked_system_config config;
  caf::actor_system system{config};
  const worker_pool_actor pool = connect_to_pool(system, descriptor{channel_descriptor});
  if (!pool) exit_now(exit_failed);
  // Exiting would look like a crash, which is retried. The coordinator ends the command, and this process with it.
  process_fault_hooks().on_fault = [pool](const std::string& text) { caf::anon_send(pool, worker_broke{text}); };
  plant_fault_for_tests();

  task_queue compute;
  const std::unique_ptr<engine> learning = make_engine(compute, std::move(lifeline));
  thread_executor disk{"troupe.disk"};
  const auto enter = [coordinator = arguments.parent_pid](const path& run, const path& log) {
    anchor_directory(run, run_lock::file_name);
    if (const auto holder = run_lock::holder(anchored(run)); holder && holder->pid != 0 && holder->pid != coordinator)
      refuse_as_gone(run);
    log_to(log);
  };
  std::unique_ptr<job_files> files = std::make_unique<local_files>(real_file_system(), enter);
  if (!arguments.membership.session.empty())
    files = std::make_unique<remote_files>(arguments.membership, arguments.worker);
  const auto is_busy = [&learning, probe = activity_probe{}]() mutable {
    return probe.with_own(
        [&] { return learning->isolates_tasks() ? learning->processes() : descendants_of(::getpid()); });
  };
  const worker_actor worker = spawn_worker(system, {*learning, *files, compute, disk, is_busy});
  caf::anon_send(pool, worker_connected{arguments.worker, ::getpid()}, worker);
  // Tasks run on the main thread, as Python expects.
  compute.run();
  exit_now(exit_done);
}

}  // namespace troupe
