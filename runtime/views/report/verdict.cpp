#include "runtime/views/report/verdict.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr const char* same_command = "the same `troupe run` command continues it";

std::string continuing_command(const run_overview& run) {
  if (run.process.is_view()) return "";
  const path directory = std::filesystem::absolute(run.directory).lexically_normal();
  return fmt::format("troupe run {} --dir {}", shell_word(directory / layout::config), shell_word(directory));
}

std::string why_stopped_early(const run_overview& run) {
  const json config = run.state.config ? as_json(*run.state.config) : json::object();
  const json* window = find_key(config, {"early_stop", "window"});
  const json* tolerance = find_key(config, {"early_stop", "tolerance"});
  if (window == nullptr || !run.state.last_objective()) return "there were no more gains";
  return fmt::format(
      "{} had not improved{} for more than early_stop.window = {} steps", run.state.last_objective()->name(),
      tolerance != nullptr && *tolerance > 0 ? " by more than " + to_text(*tolerance) : "", to_text(*window));
}

run_verdict unstarted_verdict(const run_overview& run) {
  const std::optional<queued_job> queued = batch_record<queued_job>(run.directory);
  if (!queued) return {condition::killed, "it was killed as it started", same_command};
  const std::optional<job_progress> progress = batch_record<job_progress>(run.directory);
  const bool has_failed = progress && progress->exit_status;
  return {has_failed ? condition::failed : condition::killed,
          fmt::format("its Slurm job {} has ended before the run began", queued->id),
          progress ? fmt::format("see {}/{}.out", (run.directory / layout::batch).string(), queued->id)
                   : "submit it again"};
}

run_verdict stalled_verdict(const run_overview& run) {
  std::string reason = "no progress since " + clock_time(run.last_time);
  if (run.process.suspended)
    return {condition::stalled, fmt::format("{}: process {} is suspended", reason, run.process.pid),
            "it goes on once that process is continued", fmt::format("kill -CONT {}", run.process.pid)};
  for (const auto& [id, trial] : run.activity)
    if (const auto status = trial.statuses.find(trainer_job); status != trial.statuses.end()) {
      reason += "; the trainer's last word was " + quoted_value(status->second.text);
      break;
    }
  return {condition::stalled, reason, "a job that hangs is restarted after recovery.hang_timeout_secs"};
}

}  // namespace

std::string trial_reason(const run_overview& run, trial_id id) {
  const trial_state& trial = run.state.trials.at(id);
  if (!trial.ended) return trial.halt ? trial.halt->reason : "";
  if (!trial.ended->reason.empty()) return trial.ended->reason;
  if (trial.ended->outcome == trial_outcome::early_stopped) return why_stopped_early(run);
  const auto rung = trial.rungs.rbegin();
  if (trial.ended->outcome != trial_outcome::pruned || rung == trial.rungs.rend()) return "";
  return fmt::format("its result of {:.4g} at the rung at step {} was not among the best", rung->second.value,
                     rung->first);
}

std::string relaxation_text(const events::kernels_relaxed& fact) {
  return fmt::format("{} has no deterministic kernel, so from step {} on a restart may change the last bits",
                     fact.operation, fact.step);
}

std::string inexactness_of(const run_overview& run, trial_id id, const events::not_exact& finding) {
  return fmt::format("{}not exact from step {}: {}", run.state.sweep ? fmt::format("trial {} is ", id) : "",
                     finding.step, finding.text);
}

run_verdict verdict_of(const run_overview& run) {
  const condition now = run.run_condition();
  const std::optional<events::run_ended>& ended = run.state.ended;
  switch (now) {
  case condition::running:
    return run.is_stalled() ? stalled_verdict(run) : run_verdict{now, run.waiting_for};
  case condition::unreadable:
    return {now, run.damage};
  case condition::pending:
  case condition::requeued:
    return {now, "it is " + run.process.job.value().text()};
  case condition::killed:
    if (!run.state.started) return unstarted_verdict(run);
    return {now,
            fmt::format("its process was killed, or its machine went down; it was last heard of at {}",
                        clock_time(run.last_time)),
            same_command, continuing_command(run)};
  case condition::interrupted:
    return {now,
            fmt::format("it was asked to stop at {}, and {}", clock_time(run.last_time),
                        run.unsaved().value_or("saved its state")),
            same_command, continuing_command(run)};
  case condition::partial:
    return {now, "only some of its jobs were run", "`troupe run` with the other jobs, or without --jobs, finishes it",
            continuing_command(run)};
  default:
    for (const auto& [id, trial] : run.state.trials)
      if (now == condition::completed && !trial.inexact.empty() && !run.state.is_exact())
        return {condition::not_exact, inexactness_of(run, id, trial.inexact.front()),
                "fix: " + trial.inexact.front().fix};
    if (ended->aborted)
      return {now, ended->reason, std::string{"once the disk is mended, "} + same_command, continuing_command(run)};
    if (run.state.sweep || !run.state.trials.contains(0) || !run.state.trials.at(0).ended) return {now, ended->reason};
    return {run.trial_condition(0), ended->reason.empty() ? trial_reason(run, 0) : ended->reason};
  }
}

}  // namespace troupe
