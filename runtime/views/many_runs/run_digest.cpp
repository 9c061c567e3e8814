#include "runtime/views/many_runs/run_digest.hpp"

#include "runtime/views/report/verdict.hpp"

namespace troupe {

run_digest digest_of(const run_overview& run, std::optional<trial_id> trial) {
  if (!trial) trial = run.leader();
  const run_verdict verdict = verdict_of(run);
  run_digest digest{.outcome = run.run_condition(),
                    .verdict = verdict.word,
                    .reason = gist_of(verdict.reason),
                    .sweep = run.state.sweep,
                    .trial = trial,
                    .moved = run.last_time,
                    .incidents = run.incidents.count(),
                    .goodput = run.time().goodput(),
                    .settings = settings_of(run, trial)};
  if (run.process.job) digest.job = run.process.job->job;
  if (run.state.last_objective()) digest.objective = run.state.last_objective()->name();
  if (const auto& started = run.state.started) {
    digest.trials = started->trials;
    digest.code = started->code;
  }
  for (const events::inputs_changed& change : run.accepted_changes) digest.changes.push_back(change_text(change));
  if (const auto& fork = run.state.fork) digest.forked = {fork->parent, fork->parent_trial, fork->step};
  if (!trial) return digest;
  digest.step = run.step(*trial);
  digest.last_step = run.last_step(*trial);
  digest.best = run.state.trials.at(*trial).best();
  digest.metrics = run.results_at_best(*trial);
  return digest;
}

digest_row row_of(const run_digest& run, const std::string& directory) {
  return {.dir = directory,
          .outcome = run.outcome,
          .verdict = run.verdict,
          .reason = run.reason,
          .step = run.step,
          .last_step = run.last_step,
          .objective = run.objective,
          .best = run.best,
          .metrics = run.metrics,
          .trial = run.trial,
          .trials = run.trials,
          .moved = run.moved > 0 ? std::optional{run.moved} : std::nullopt,
          .incidents = run.incidents,
          .changes = run.changes,
          .job = run.job ? std::optional<digest_row::batch_job>{{run.job->id, run.job->reason}} : std::nullopt,
          .goodput = run.goodput,
          .forked = run.forked};
}

std::vector<std::string> differing_settings(const std::vector<run_digest>& runs) {
  std::map<std::string, std::map<std::string, std::size_t>> counts;
  std::size_t readable = 0;
  for (const run_digest& run : runs) {
    readable += run.outcome == condition::unreadable && run.settings.empty() ? 0 : 1;
    for (const auto& [key, text] : run.settings) ++counts[key][text];
  }
  std::vector<std::string> keys;
  for (const auto& [key, texts] : counts)
    if (texts.begin()->second != readable) keys.push_back(key);
  return keys;
}

std::vector<std::string> code_versions(const std::vector<run_digest>& runs) {
  std::map<std::string, std::size_t> numbers;
  std::vector<std::string> versions;
  versions.reserve(runs.size());
  for (const run_digest& run : runs)
    versions.push_back(std::to_string(numbers.try_emplace(run.code, numbers.size() + 1).first->second));
  return numbers.size() > 1 ? versions : std::vector<std::string>{};
}

}  // namespace troupe
