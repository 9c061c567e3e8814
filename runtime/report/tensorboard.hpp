#pragma once

#include "messages/events.hpp"
#include "runtime/report/tensorboard_file.hpp"

namespace troupe {

/// Writes trials/N/summaries from the journal's events. Shown the journal from its start, it writes them anew.
/// Trouble with these files is one warning, and never the run's.
class tensorboard_view {
public:
  explicit tensorboard_view(path run_directory) : run_{std::move(run_directory)} {}

  void on(const event& fact);

private:
  void write(const event& fact, trial_id trial);
  tensorboard_file& file_for(const event& fact, const std::string& job);

  path run_;
  std::map<trial_id, std::map<std::string, tensorboard_file>> files_;
  bool failed_ = false;
};

}  // namespace troupe
