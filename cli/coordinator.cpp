#include "cli/coordinator.hpp"

#include <caf/send.hpp>

#include <future>

#include "actors/exporter.hpp"
#include "actors/inspector.hpp"
#include "actors/scheduler.hpp"
#include "cli/exit_status.hpp"
#include "cli/stop.hpp"
#include "runtime/core/base/fail_fast.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/gpus.hpp"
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

/// Has the first workers import PyTorch as they start.
std::vector<std::string> warming_options(const trial_config& config) {
  if (config.engine() == engine_kind::libtorch)
    return config.torch().task.kind == "python" ? std::vector<std::string>{"--python"} : std::vector<std::string>{};
  // Anyone can read a command line, and the variables may be secrets.
  const script_config& script = config.script();
  if (!script.environment.empty()) return {};
  std::vector<std::string> options{"--warm"};
  if (!script.python.empty()) options.push_back("--python=" + script.python);
  for (const std::string& name : script.preload) options.push_back("--preload=" + name);
  return options;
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

std::vector<std::string> gpus_for(const trial_config& config) {
  if (config.engine() == engine_kind::libtorch) return gpu_ids();
  const std::optional<std::string> listed = config.script().variable("CUDA_VISIBLE_DEVICES");
  return gpu_ids(listed ? &*listed : nullptr);
}

int slots_for(const trial_config& config) {
  const std::string& device = config.train.place.device;
  if (device.starts_with("cuda:")) return 1;
  const int gpus = device == "cpu" ? 0 : static_cast<int>(gpus_for(config).size());
  return gpus > 0 || device == "cuda" ? gpus : std::max(available_cores(), static_cast<int>(config.train.replicas));
}

std::optional<std::size_t> pool_size_given() {
  const char* text = std::getenv("TROUPE_QUEUE_SLOTS");
  if (text == nullptr) return std::nullopt;
  const json size = json::parse(text, nullptr, false);
  if (!size.is_number_unsigned() || size < 1 || size > 4096)
    throw input_error{"TROUPE_QUEUE_SLOTS", quoted_value(text) + " is not a number of slots",
                      "write one from 1 to 4096"};
  return size.get<std::size_t>();
}

/// By names that mean the same in every process, whichever GPUs that may see. With more slots than GPUs, some share
/// one.
std::vector<std::string> pool_slots_for(const trial_config& config) {
  const std::string& device = config.train.place.device;
  std::vector<std::string> gpus = device == "cpu" ? std::vector<std::string>{} : gpus_for(config);
  for (std::string& id : gpus)
    if (std::isdigit(static_cast<unsigned char>(id.front())) != 0 && std::stoul(id) < visible_gpus().size())
      id = visible_gpus()[std::stoul(id)].id;
  const std::size_t size =
      pool_size_given().value_or(gpus.empty() ? static_cast<std::size_t>(available_cores()) : gpus.size());
  std::vector<std::string> names;
  for (std::size_t slot = 0; slot < size; ++slot) {
    if (gpus.empty()) {
      names.push_back(fmt::format("cpu-{}", slot));
    } else if (!device.starts_with("cuda:") || device == fmt::format("cuda:{}", slot % gpus.size())) {
      names.push_back(gpus[slot % gpus.size()] + (slot < gpus.size() ? "" : fmt::format("/{}", slot / gpus.size())));
    }
  }
  return names;
}

/// On nodes, the replicas find this out when they meet. With no GPU at all, the inspection says so.
void check_replicas_have_gpus(const trial_config& config) {
  const std::string& device = config.train.place.device;
  if (config.engine() != engine_kind::libtorch || device == "cpu" || visible_gpus().empty()) return;
  std::vector<std::string> id_by_rank;
  for (std::size_t rank = 0; std::cmp_less(rank, config.train.replicas); ++rank)
    id_by_rank.push_back(device == "cuda" ? visible_gpus()[rank % visible_gpus().size()].id : device);
  check_own_gpus(id_by_rank);
}

void drain(executor& thread) {
  await<bool>([&](const auto& done) {
    thread.post([done] { done(true); });
    return true;
  });
}

}  // namespace

coordinator::coordinator()
    : processes_{[this](int number) { on_stop_signal(number); }}, launcher_{system_, processes_} {}

void coordinator::host(const std::function<int(coordinator&)>& use) {
  // Workers die with this process, so all is left as after a kill.
  process_fault_hooks().on_fault = [](const std::string& text) {
    print_line("error: " + text + "\n  fix: run the same command to continue, and please report this");
    exit_now(exit_failed);
  };
  plant_fault_for_tests();
  std::set_terminate([] { fail_fast("coordinator"); });
  coordinator self;
  hear_stop_command();
  int status = exit_failed;
  try {
    status = use(self);
  } catch (const std::exception& error) {
    status = report_error(error);
  }
  self.processes_.kill_and_wait(false);
  exit_now(status);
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
    processes_.kill_and_wait(false);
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
  const std::vector<std::string> slots = pool_slots_for(plan.config.first());
  for (trial_id id = 0; id < plan.config.trials_checked(); ++id) {
    const trial_config trial = plan.config.trial(id);
    const auto refuse = [&](const char* key, const std::string& what, const char* fix) {
      throw input_error{plan.config.document().origin({"train", key}) + ": train." + key, what, fix};
    };
    if (trial.train.place.device != plan.config.first().train.place.device)
      refuse("device", "a queued run's trials all take their slots from one pool", "queue a run for each device");
    if (trial.train.replicas > std::ssize(slots))
      refuse(
          "replicas",
          fmt::format("a trainer needs {}, and the queue has {}", counted(trial.train.replicas, "slot"), slots.size()),
          "lower it, or raise TROUPE_QUEUE_SLOTS");
  }
  queue_.emplace(std::filesystem::absolute(plan.directory).lexically_normal(), slots);
  return static_cast<int>(slots.size());
}

void coordinator::inspect(run_plan& plan, inspection_terms terms, int warm_workers, bool is_new_run) {
  const trial_config& first = plan.config.first();
  try {
    if (!plan.listens) check_replicas_have_gpus(first);
  } catch (const input_error& error) {
    throw input_error{plan.config.document().origin(split(error.key(), '.')) + ": " + error.what()};
  }
  if (plan.config.searches()) search_.emplace(plan.config);
  launcher_.warm_with(first.engine(), warming_options(first));
  pool_ = spawn_worker_pool(system_, launcher_, {plan.slots, plan.replicas_may_span});
  caf::anon_send(pool_, warm_up_workers{warm_workers, first.engine()});
  const inspect_one ask = [&](const trial_config& config, const inspection_terms& own) {
    return await<inspection_result>(
        [&](const auto& done) { return spawn_inspector(system_, pool_, config, own, done); });
  };
  const bool checks_seed = is_new_run && varies_seed(plan.config);
  // A later inspection would take the worker in which the first one waits.
  if (checks_seed || trials_to_inspect(plan.config).size() > 1) terms.run_directory.clear();
  inspect_plan(plan, terms, ask);
  if (checks_seed) check_script_takes_seed(plan, terms, ask);
  launcher_.warm_with(engine_kind::libtorch, {});
}

run_finished coordinator::run(std::shared_ptr<const run_plan> plan, opened_run opened, event_view view) {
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
  launcher_.stop_listening(result.outcome != run_outcome::interrupted);
  queue_.reset();
  search_.reset();
  drain(export_thread_);
  drain(journal_thread_);
  return result;
}

int default_slots(const run_config& config) {
  const auto picks_device = [](const sweep_axis& axis) { return matches_any(axis.key, {"train", "train.device"}); };
  int slots = slots_for(config.first());
  // More slots than GPUs would put several trainers on one.
  if (config.sweep() && std::ranges::any_of(config.sweep()->axes, picks_device))
    for (trial_id id = 1; id < config.trials_checked(); ++id) slots = std::min(slots, slots_for(config.trial(id)));
  return slots;
}

}  // namespace troupe
