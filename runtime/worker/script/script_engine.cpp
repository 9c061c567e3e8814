#include "runtime/worker/script/script_engine.hpp"

#include "runtime/core/base/temporary_folder.hpp"
#include "runtime/worker/script/script_launch.hpp"
#include "runtime/worker/script/script_scoring.hpp"

namespace troupe {
namespace {

/// As many as this machine can hold, since a sharded model may not fit in one. The script's process forks them.
std::int64_t replicas_to_inspect(const trial_config& config) {
  constexpr std::int64_t most_on_cpu = 8;
  const std::int64_t gpus = config.train.place.device == "cpu" ? 0 : std::ssize(gpus_for(config.script()));
  return std::min(config.train.replicas, gpus > 0 ? gpus / config.train.gpus : most_on_cpu);
}

}  // namespace

task_inspected script_engine::inspect(const trial_config& config, const inspection_terms& terms) {
  inspected_.reset();
  task_inspected found;
  const auto note = [&](const job_report& report) {
    if (const auto* warning = std::get_if<job_warning>(&report)) found.notes.push_back(warning->text);
    if (const auto* used = std::get_if<files_used>(&report)) {
      found.files.read.insert(used->read.begin(), used->read.end());
      found.files.written.insert(found.files.written.end(), used->written.begin(), used->written.end());
    }
  };
  const bool may_train = !terms.run_directory.empty();
  std::optional<temporary_folder> scratch;
  job_setup setup{.config = config,
                  .run_directory = may_train ? path{terms.run_directory} : scratch.emplace().get(),
                  .wake = [] {},
                  .report = note,
                  .script = terms.script};
  if (!may_train) setup.script.run_id.clear();
  if (!terms.all_local && setup.config.train.place.device != "cpu") setup.config.train.place.device = "auto";
  const std::int64_t replicas = replicas_to_inspect(setup.config);
  seat_here(setup, static_cast<int>(replicas));
  script_role role = role_in_run(setup, !terms.continues);
  role.inspecting = true;
  std::shared_ptr<script_process> process;
  try {
    process = std::make_shared<script_process>(host_, setup, role);
  } catch (const script_failure& failure) {
    if (!failure.account().devices || config.train.distributed) throw;
    return {.devices_wanted = failure.account().devices};
  }
  const frames::ready& declared = process->declared();
  if (!terms.checkpoint.empty() && declared.last_step > terms.earlier_last_step) {
    process->send(frames::foresee{terms.checkpoint});
    found.schedule_fault = frames::read<frames::foreseen>(process->await()).fault;
  }
  if (may_train) inspected_ = process;
  found.import_folders = declared.import_folders;
  found.packages = declared.packages;
  found.early_variables = host_.early;
  found.loop_seed = declared.seed;
  found.parameters = declared.parameters;
  found.checkpoint_bytes = declared.checkpoint_bytes;
  found.export_bytes = declared.export_bytes;
  found.imported_files = declared.imported;
  found.platform = declared.platform;
  found.script = {declared.scorers,
                  declared.last_step,
                  declared.data_length,
                  declared.state,
                  {},
                  declared.exact,
                  replicas,
                  declared.rates,
                  declared.settings,
                  declared.own_last_step,
                  declared.framework,
                  declared.why_only_watched,
                  declared.reporters,
                  declared.objective,
                  declared.threads,
                  declared.snapshot_bytes,
                  declared.follower_bytes,
                  declared.loader_workers};
  return found;
}

std::shared_ptr<script_process> script_engine::start(const job_setup& setup, bool fresh) {
  const script_role role = role_in_run(setup, fresh);
  // Only one can run at a time.
  if (auto waiting = std::exchange(inspected_, nullptr); waiting && waiting->go_on_as(setup, role)) return waiting;
  return std::make_shared<script_process>(host_, setup, role);
}

std::unique_ptr<training_model> script_engine::make_training_model(const job_setup& setup, bool fresh) {
  return std::make_unique<script_training>(start(setup, fresh));
}

std::unique_ptr<scoring_model> script_engine::make_scoring_model(const job_setup& setup) {
  return std::make_unique<script_scoring>(start(setup, false), setup.attempt.job);
}

/// Each follower says which step it holds, and the leader says which one counts. An empty one is none.
void script_engine::agree_on_held(job_setup& setup) {
  if (setup.crew.empty()) return;
  const auto key = [](std::size_t rank) { return fmt::format("held by {}", rank); };
  const std::string step = setup.held ? std::to_string(setup.held->position.step) : "";
  const rendezvous::bytes own{step.begin(), step.end()};
  if (setup.place.rank > 0) {
    setup.meeting->publish(key(static_cast<std::size_t>(setup.place.rank)), own);
    if (setup.held && setup.meeting->await(key(0)) != own) setup.held.reset();
    return;
  }
  for (std::size_t rank = 1; setup.held && rank < setup.crew.size(); ++rank)
    if (setup.meeting->await(key(rank)) != own) setup.held.reset();
  setup.meeting->publish(key(0), setup.held ? own : rendezvous::bytes{});
}

child_vitals script_engine::child() const {
  const control_page& page = host_.control();
  const occupation doing = page.doing;
  return {page.step, page.loading != 0 || host_.in_long_call || doing == occupation::compiling, page.position,
          page.pulse, doing == occupation::spinning};
}

}  // namespace troupe
