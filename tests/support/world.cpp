#include "tests/support/world.hpp"

#include <caf/all.hpp>
#include <caf/scheduler/test_coordinator.hpp>

#include "actors/exporter.hpp"
#include "actors/inspector.hpp"
#include "actors/recorder.hpp"
#include "actors/scheduler.hpp"
#include "actors/worker_pool.hpp"
#include "runtime/coordinator/startup/run_opening.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/fail_fast.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "tests/support/simulated_worker.hpp"

namespace troupe::testing {
namespace {

struct deterministic_config : caf::actor_system_config {
  deterministic_config() { set("scheduler.policy", caf::atom("testing")); }
};

std::shared_ptr<run_plan> plan_for(file_system& disk, const invocation& command) {
  const std::optional<json> stored = stored_config(disk, run_directory);
  config_document document = config_document::parse(command.config, "/config.toml");
  for (const std::string& assignment : command.sets) document.assign(assignment);
  return std::make_shared<run_plan>(run_plan{.config = run_config{document, {.previous = stored ? &*stored : nullptr}},
                                             .directory = run_directory,
                                             .slots = command.slots});
}

}  // namespace

class world::state final : public worker_launcher {
public:
  state(memory_file_system& files, const script& script_lines, const invocation& options)
      : disk{files}, lines{script_lines}, command{options}, lanes{options.disorder} {
    system.await_actors_before_shutdown(false);
  }

  void open() {
    hear_faults();
    const std::shared_ptr<run_plan> plan = plan_for(disk, command);
    pool = spawn_worker_pool(system, *this, {command.slots, false});
    inspect_plan(*plan, {},
                 [this](const trial_config& trial, const inspection_terms& /*terms*/) { return inspect(trial); });
    plan->jobs = jobs_named(command.jobs, plan->config.first());
    opened_run opened = open_run(disk, *plan);
    warnings = opened.warnings;
    journalled = opened.opening;
    if (!opened.store) {
      already_finished = true;
      result = {opened.state.ended.value().outcome, opened.state.ended->reason};
      return;
    }
    const run_services services{
        pool, spawn_recorder(system, std::move(opened.store), lanes.add(), [this](const event& fact) { see(fact); }),
        spawn_exporter(system, disk, run_directory, lanes.add())};
    scheduler = spawn_scheduler(system, plan, std::move(opened.state), services,
                                [this](const run_finished& end) { result = end; });
    caf::anon_send(scheduler, start_run{});
    run_actors();
  }

  inspection_result inspect(const trial_config& trial) {
    const auto found = std::make_shared<std::optional<inspection_result>>();
    const inspector_actor inspector =
        spawn_inspector(system, pool, trial, {}, [found](inspection_result own) { *found = std::move(own); });
    run_actors();
    if (command.disorder != nullptr && command.disorder->below(8) == 0) workers.rbegin()->second.die();
    while (!*found) ensure(step(), "an inspection never waits for time to pass");
    return **found;
  }

  /// The hooks are the process's, and a test may have several worlds at once.
  void hear_faults() {
    process_fault_hooks() = {.on_fault = [this](const std::string& text) { fault = fault.value_or(text); },
                             .before_message =
                                 [this](std::string_view actor) {
                                   if (actor == command.throws_in) throw std::runtime_error{"the test asked for this"};
                                 }};
  }

  void run_actors() {
    actors().run();
    if (fault) throw internal_error{*fault};
  }

  bool step() {
    hear_faults();
    const bool ran = actors().has_job() || lanes.run_one();
    run_actors();
    return ran;
  }
  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() override {
    hear_faults();
    for (auto& [id, worker] : workers) worker.die();
    lanes.close_all();
    if (scheduler) caf::anon_send_exit(scheduler, caf::exit_reason::kill);
    if (pool) caf::anon_send_exit(pool, caf::exit_reason::kill);
    actors().run();
    actors().clock().cancel_all();
    actors().run();
    process_fault_hooks() = {};
  }

  void launch(worker_id id, const std::string& node, engine_kind engine, const worker_pool_actor& owner) override {
    nodes[id] = node;
    const simulated_worker::surroundings around{system,
                                                lanes,
                                                disk,
                                                lines,
                                                engine,
                                                command.disorder,
                                                command.keeps_history ? &messages : nullptr,
                                                [this](simulated_worker& worker) { apply_holds(worker); }};
    workers.try_emplace(id, around, id, owner);
  }

  void kill(worker_id id) override { workers.at(id).die(); }
  void assign(worker_id /*worker*/, const hire_worker& /*job*/) override {}

  template <class News>
  void announce(const News& news) const {
    caf::anon_send(scheduler, news);
    caf::anon_send(pool, news);
  }

  caf::scheduler::test_coordinator& actors() {
    return dynamic_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  }

  void see(const event& fact) {
    if (!command.keeps_history) return;
    journalled.push_back(fact);
    const auto* removed = fact.as<events::checkpoint_removed>();
    for (const auto& [id, worker] : workers)
      if (removed != nullptr && worker.lease() == removed->step && worker.attempt()->trial == fact.trial)
        violations.push_back(
            fmt::format("step {} was removed while {} held its lease", removed->step, worker.attempt()->job));
  }

  void apply_holds(simulated_worker& worker) const {
    worker.compute().hold(worker.attempt() && held_jobs.contains(worker.attempt()->job.text()));
    worker.disk().hold(writes_held && held_rank.value_or(worker.rank()) == worker.rank());
  }

  void apply_holds() {
    for (auto& [id, worker] : workers) apply_holds(worker);
  }

  simulated_worker& worker_of(const std::string& job, trial_id trial, int rank = 0) {
    for (auto& [id, worker] : workers)
      if (worker.attempt() && worker.attempt()->job == job_named(job) && worker.attempt()->trial == trial &&
          worker.rank() == rank)
        return worker;
    throw std::logic_error{"no worker has the job " + job};
  }

  memory_file_system& disk;
  const script& lines;
  invocation command;
  deterministic_config config;
  caf::actor_system system{config};
  task_lanes lanes;
  std::map<worker_id, simulated_worker> workers;
  std::map<worker_id, std::string> nodes;
  worker_pool_actor pool;
  scheduler_actor scheduler;
  std::set<std::string> held_jobs;
  bool writes_held = false;
  std::optional<int> held_rank;

  std::optional<run_finished> result;
  std::optional<std::string> fault;
  bool already_finished = false;
  std::vector<std::string> warnings;
  std::vector<event> journalled;
  std::vector<std::string> messages;
  std::vector<std::string> violations;
};

world::world(memory_file_system& disk, const script& lines, const invocation& command)
    : state_{std::make_unique<state>(disk, lines, command)} {
  state_->open();
}

world::~world() = default;

bool world::step() {
  if (result()) return false;
  random_stream* disorder = state_->command.disorder;
  if (disorder != nullptr && !state_->workers.empty() && disorder->below(30) == 0)
    std::next(state_->workers.begin(), static_cast<std::ptrdiff_t>(disorder->below(state_->workers.size())))
        ->second.repeat_old_report();
  return state_->step();
}

bool world::skip_to_timer() { return !result() && state_->actors().trigger_timeout(); }

void world::settle() {
  while (step()) {
  }
}

void world::pass(duration span) {
  auto& clock = state_->actors().clock();
  const instant end = clock.now() + span;
  for (settle(); !clock.schedule().empty() && clock.schedule().begin()->first <= end && skip_to_timer();) settle();
  clock.current_time = end;
}

void world::suspend(duration span) { state_->actors().clock().current_time += span; }

void world::run_until(const std::function<bool()>& done) {
  constexpr int most_timers = 200'000;
  for (int timers = 0; !done();)
    if (!step() && (++timers > most_timers || !skip_to_timer()))
      throw std::runtime_error{"the run came to a standstill"};
}

run_outcome world::run() {
  run_until([this] { return result().has_value(); });
  return result()->outcome;
}

const std::optional<run_finished>& world::result() const { return state_->result; }
bool world::was_already_finished() const { return state_->already_finished; }
const std::vector<std::string>& world::warnings() const { return state_->warnings; }
const std::vector<event>& world::journalled() const { return state_->journalled; }
const std::vector<std::string>& world::messages() const { return state_->messages; }
const std::vector<std::string>& world::violations() const { return state_->violations; }
int world::processes_started() const { return static_cast<int>(state_->workers.size()); }

double world::worker_seconds() const {
  double seconds = 0;
  for (const auto& [id, worker] : state_->workers) seconds += worker.compute_seconds();
  return seconds;
}

std::vector<std::pair<attempt_id, int>> world::attempts() const {
  std::vector<std::pair<attempt_id, int>> running;
  for (const auto& [id, worker] : state_->workers)
    if (worker.attempt()) running.emplace_back(*worker.attempt(), worker.rank());
  return running;
}

void world::interrupt() { caf::anon_send(state_->scheduler, troupe::interrupt{}); }
void world::kill(const std::string& job, trial_id trial, int rank) { state_->worker_of(job, trial, rank).die(); }
void world::freeze(const std::string& job, trial_id trial, int rank) { state_->worker_of(job, trial, rank).freeze(); }

void world::join(const events::node_joined& offer) { state_->announce(node_joined{.offer = offer}); }

void world::recall(const std::string& node) { caf::anon_send(state_->pool, node_leaving{node}); }

void world::lose(const std::string& node) {
  state_->announce(node_lost{{node, "it was switched off"}});
  for (auto& [id, worker] : state_->workers)
    if (state_->nodes.at(id) == node) worker.die(true);
}

void world::hold(const std::string& job) {
  state_->held_jobs.insert(job);
  state_->apply_holds();
}

void world::release(const std::string& job) {
  state_->held_jobs.erase(job);
  state_->apply_holds();
}

void world::hold_writes(bool held, std::optional<int> rank) {
  state_->held_rank = rank;
  state_->writes_held = held;
  state_->apply_holds();
}

void world::tell_supervisor(const std::string& job, const job_report& report) {
  state_->worker_of(job, 0).forge(report);
}
void world::tell_worker(const std::string& job, const checkpoint_saved& offer) {
  state_->worker_of(job, 0).forge(offer);
}

}  // namespace troupe::testing
