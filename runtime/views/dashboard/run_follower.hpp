#pragma once

#include "runtime/views/dashboard/run_history.hpp"
#include "runtime/views/many_runs/journal_stamp.hpp"

namespace troupe {

/// Keeps the history of whichever run is at a path, reading only what its journal has gained.
class run_follower {
public:
  /// `in_the_run` says that this process is the run's coordinator.
  run_follower(path directory, bool in_the_run);

  void catch_up();

  const run_history& history() const { return history_; }
  /// Why the history is empty or cut short, if it is.
  const std::string& problem() const { return problem_; }
  /// It changes whenever what the page shows does.
  std::string version() const;

private:
  void read_on(bool from_the_start);

  path directory_;
  bool in_the_run_;
  run_history history_;
  std::optional<journal_stamp> stamp_;
  journal_end end_;
  std::string problem_;
};

}  // namespace troupe
