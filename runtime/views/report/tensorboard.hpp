#pragma once

#include "messages/events.hpp"
#include "runtime/views/report/tensorboard_file.hpp"

namespace troupe {

/// Writes trials/N/summaries from the journal's events. Trouble with these files is one warning, and never the run's.
class tensorboard_view {
public:
  explicit tensorboard_view(path run_directory) : run_{std::move(run_directory)} {}

  /// For the journal's events from its start. TensorBoard sees none of them until `show`.
  void recall(const event& fact);
  void show();
  /// For those that follow.
  void on(const event& fact);

private:
  void unless_failed(const std::function<void()>& work);
  void draw(const event& fact);
  void write(const event& fact, trial_id trial);
  tensorboard_file& file_for(const event& fact, const job_id& job);

  path run_;
  std::map<trial_id, std::map<job_id, tensorboard_file>> files_;
  std::map<trial_id, double> shown_at_;
  std::optional<events::forked> fork_;
  bool failed_ = false;
};

}  // namespace troupe
