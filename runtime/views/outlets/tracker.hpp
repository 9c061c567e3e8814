#pragma once

#include "runtime/coordinator/machine/outlet_helper.hpp"
#include "runtime/coordinator/machine/subscription.hpp"
#include "runtime/views/outlets/settled_curves.hpp"
#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// Gives MLflow or W&B a run for each trial. Each command offers a trial's curves from their start, and the tracker
/// passes over what it has. So only the trials that it has all of are noted in the run's directory.
class tracker final : public subscriber {
public:
  /// Throws `input_error` if its library is missing.
  tracker(std::string kind, std::string place, const python_choice& python, const path& directory);

  std::optional<double> catch_up(bool is_last) override;
  std::string trouble() const override { return "track." + kind_ + " is falling behind, and is tried again"; }

private:
  struct tracked_trial {
    settled_curves curves;
    std::int64_t changed_at = 0;  // The `seq` of its latest start or end.
    bool is_open = false;
    bool has_gone_bad = false;
    int retries = 0;  // After one, steps that were sent may be undone, so the tracker gets a new run.
  };

  void apply(const event& fact);
  /// Returns whether there is more.
  bool send(trial_id id, tracked_trial& trial, bool is_last);

  std::string kind_;
  std::string place_;
  outlet_helper helper_;
  run_overview run_;
  journal_end end_;
  std::string run_id_;
  std::map<trial_id, tracked_trial> trials_;
  std::map<std::string, std::int64_t> closed_at_;  // By the trials' ids in the tracker.
};

}  // namespace troupe
