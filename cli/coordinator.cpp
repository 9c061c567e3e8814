#include "cli/coordinator.hpp"

#include <caf/send.hpp>
#include <malloc.h>
#include <sys/mman.h>

#include <future>

#include "actors/exporter.hpp"
#include "actors/inspector.hpp"
#include "actors/scheduler.hpp"
#include "cli/exit_status.hpp"
#include "cli/stop.hpp"
#include "runtime/coordinator/machine/slot_counts.hpp"
#include "runtime/core/base/fail_fast.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

using namespace std::chrono_literals;

/// Hands `start` a callback, and waits for what it is called with.
template <class Result, class Start>
Result await(Start start) {
  const auto promise = std::make_shared<std::promise<Result>>();
  std::future<Result> future = promise->get_future();
  [[maybe_unused]] const auto keep_alive = start([promise](Result result) { promise->set_value(std::move(result)); });
  return future.get();
}

/// Empty if the folder is in no repository, or there is no git.
std::string commit_of(process_table& processes, const path& folder) {
  const descriptor answer{::memfd_create("commit", MFD_CLOEXEC)};
  const auto end = await<process_end>([&](const auto& done) {
    return processes.start({.command = {"git", "rev-parse", "--verify", "--quiet", "HEAD"},
                            .directory = folder,
                            .output_stream = descriptor{::dup(answer.get())},
                            .timeout = 5s},
                           done);
  });
  if (!end.success) return {};
  return std::string{trimmed(read_whole(real_file_system(), fmt::format("/proc/self/fd/{}", answer.get())))};
}

std::atomic<bool> heard_stop_command = false;

void hear_stop_command() {
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) {
    heard_stop_command = true;
    ::kill(::getpid(), SIGTERM);
  };
  action.sa_flags = SA_RESTART;
  ::sigaction(stop_command_signal(), &action, nullptr);
}

void drain(executor& thread) {
  await<bool>([&](const auto& done) {
    thread.post([done] { done(true); });
    return true;
  });
}

}  // namespace

coordinator::coordinator()
    : processes_{[this](int number) { on_stop_signal(number); }}, launcher_{system_, processes_, forks_} {}

void coordinator::host(const std::function<int(coordinator&)>& use) {
  // Workers die with this process, so all is left as after a kill.
  process_fault_hooks().on_fault = [](const std::string& text) {
    print_line("error: " + text + "\n  fix: run the same command to continue, and please report this");
    exit_now(exit_failed);
  };
  plant_fault_for_tests();
  std::set_terminate([] { fail_fast("coordinator"); });
  // Each further arena reserves 64 MiB, and under a tight `ulimit -v` none would be left to report an error with.
  ::mallopt(M_ARENA_MAX, 1);
  // It is never destroyed, since that would wait for actors that have no end.
  static coordinator self;
  hear_stop_command();
  int status = exit_failed;
  try {
    status = use(self);
  } catch (const std::exception& error) {
    status = report_error(error);
  }
  self.end_children();
  exit_now(status);
}

void coordinator::end_children() {
  processes_.kill_and_wait(false);
  forks_.end();
}

void coordinator::on_stop_signal(int number) {
  const std::scoped_lock lock{mutex_};
  const instant now = std::chrono::steady_clock::now();
  // A batch system may send SIGTERM to every process of a job, whose script then passes it on once more.
  const bool insists = heard_stop_command.exchange(false) || number == SIGINT;
  if (stop_signal_ != 0 && !insists) return;
  // `timeout` and some shells send one signal twice: to the process, and to its group.
  if (stop_signal_ == number && now - stop_signal_at_ < 10ms) return;
  if (stop_signal_ != 0 || !scheduler_) {
    end_children();
    exit_on_signal(number);
  }
  stop_signal_ = number;
  stop_signal_at_ = now;
  caf::anon_send(scheduler_, interrupt{});
  print_line("saving and stopping; Ctrl-C or `troupe stop` now stops at once");
}

void coordinator::reserve_address(const endpoint& wanted, const path& run_directory) {
  // With the port that it had before, nodes that have a copy of the join file find a continued run by themselves.
  if (const path earlier = run_directory / layout::join_file; wanted.port == 0 && real_file_system().exists(earlier)) {
    try {
      listening_ = listen_at({wanted.host, endpoint::parse(credentials::load(earlier).address, earlier).port});
    } catch (const input_error&) {
      print_warning("the run's last port is not free, so nodes need the new join.toml");
    }
  }
  if (!listening_) listening_ = listen_at(wanted);
  advertised_ = {wanted.host == "0.0.0.0" || wanted.host == "::" ? host_name() : wanted.host, port_of(listening_)};
}

void coordinator::take_nodes(const run_plan& plan) {
  run_credentials keys = run_credentials::load_or_make(plan.directory);
  keys.coordinator.address = keys.nodes.address = advertised_.text();
  launcher_.listen(std::move(listening_), keys.coordinator, plan, pool_, scheduler_);
  keys.coordinator.save(plan.directory / layout::coordinator_key);
  keys.nodes.save(plan.directory / layout::join_file);
  print_line(fmt::format("taking nodes at {}: copy {} to each, and run `troupe node join.toml` there",
                         advertised_.text(), (plan.directory / layout::join_file).string()));
}

int coordinator::join_queue(const run_plan& plan) {
  const std::vector<std::string> slots = queue_slots(plan.config);
  queue_.emplace(std::filesystem::absolute(plan.directory).lexically_normal(), slots);
  return static_cast<int>(slots.size());
}

inspection_tools coordinator::tools() {
  return {std::bind_front(&coordinator::start_workers, this), std::bind_front(commit_of, std::ref(processes_))};
}

inspect_one coordinator::start_workers(const run_plan& plan, int count) {
  const trial_config& first = plan.config.first();
  if (plan.config.searches()) search_.emplace(plan.config);
  launcher_.start_python_early(first.engine() == engine_kind::libtorch && first.torch().task.kind == "python");
  pool_ = spawn_worker_pool(system_, launcher_, {plan.slots, plan.replicas_may_span});
  caf::anon_send(pool_, warm_up_workers{count, first.engine()});
  return [this](const trial_config& config, const inspection_terms& terms) {
    return await<inspection_result>(
        [&](const auto& done) { return spawn_inspector(system_, pool_, config, terms, done); });
  };
}

run_finished coordinator::run(std::shared_ptr<const run_plan> plan, opened_run opened, event_view view) {
  launcher_.start_python_early(false);
  // A finished script has had no inspection.
  if (!pool_) pool_ = spawn_worker_pool(system_, launcher_, {plan->slots, plan->replicas_may_span});
  const run_services services{
      .pool = pool_,
      .recorder = spawn_recorder(system_, std::move(opened.store), journal_thread_, std::move(view)),
      .exporter = spawn_exporter(system_, real_file_system(), plan->directory, export_thread_),
      .slots = queue_ ? &*queue_ : nullptr,
      .search = search_ ? &*search_ : nullptr,
  };
  run_finished result = await<run_finished>([&](const auto& done) {
    std::unique_lock lock{mutex_};
    scheduler_ = spawn_scheduler(system_, plan, std::move(opened.state), services, done);
    lock.unlock();
    if (listening_) take_nodes(*plan);
    caf::anon_send(scheduler_, start_run{});
    return scheduler_;
  });
  processes_.kill_and_wait(true);
  forks_.end();
  launcher_.stop_listening(result.outcome != run_outcome::interrupted);
  queue_.reset();
  search_.reset();
  drain(export_thread_);
  drain(journal_thread_);
  return result;
}

}  // namespace troupe
