#pragma once

#include "runtime/views/many_runs/run_settings.hpp"

namespace troupe {

struct fork_point {
  std::string parent;
  trial_id trial = 0;
  step_number step = 0;
};

/// The little that a list or a comparison shows of a run. A sweep is shown by one trial.
struct run_digest {
  condition outcome = condition::unreadable;
  condition verdict = condition::unreadable;
  std::string reason;
  bool sweep = false;
  int trials = 0;
  std::optional<trial_id> trial;
  step_number step = 0;
  std::optional<step_number> last_step;
  std::optional<std::string> objective;
  std::optional<score> best;
  std::map<job_id, metric_map> metrics;  // At the best step.
  double moved = 0;                      // Zero if it has no event.
  std::int64_t incidents = 0;
  std::optional<double> goodput;
  setting_texts settings;
  std::string code;
  std::optional<slurm::job> job;
  std::vector<std::string> changes;  // To its inputs, while it was under way.
  std::optional<fork_point> forked;
};

/// As `list --json` and the page have it.
struct digest_row {
  struct batch_job {
    std::string id;
    std::string reason;
  };

  std::string dir;
  condition outcome = condition::unreadable;
  condition verdict = condition::unreadable;
  std::string reason;
  step_number step = 0;
  std::optional<step_number> last_step;
  std::optional<std::string> objective;
  std::optional<score> best;
  std::map<job_id, metric_map> metrics;
  std::optional<trial_id> trial;
  int trials = 0;
  std::optional<double> moved;
  std::int64_t incidents = 0;
  std::vector<std::string> changes;
  std::optional<batch_job> job;
  std::optional<double> goodput;
  std::optional<fork_point> forked;
};

/// By default, the trial is the leader.
run_digest digest_of(const run_overview& run, std::optional<trial_id> trial = std::nullopt);
digest_row row_of(const run_digest& run, const std::string& directory);

std::vector<std::string> differing_settings(const std::vector<run_digest>& runs);
/// For each run "1", "2" and so on, alike for the same code. Empty if all have the same.
std::vector<std::string> code_versions(const std::vector<run_digest>& runs);

}  // namespace troupe
