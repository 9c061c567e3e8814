#pragma once

#include <tuple>

#include "messages/json.hpp"

namespace troupe {

/// Something that went wrong, with every time that it went wrong in the same way.
struct incident {
  struct occurrence {
    double time = 0;
    double elapsed = 0;  // On its trial's own clock.
    std::optional<step_number> step;
    std::string action;
    double lost_secs = 0;
    std::optional<std::int64_t> log_bytes;
  };

  std::int64_t id = 0;  // The `seq` of its first event.
  std::string kind;     // That event's name.
  std::string title;
  std::optional<trial_id> trial;
  std::optional<job_id> job;
  std::string reason;
  std::string pattern;                  // What a repeat has in common with it, besides the kind, the trial and the job.
  std::vector<occurrence> occurrences;  // The first, and the latest ones.
  std::int64_t count = 1;
  double lost_secs = 0;                // Training time, in all of them.
  std::vector<step_findings> autopsy;  // Of the first, as is the next.
  std::vector<process_stack> stacks;

  /// One line, with the cause if one was found.
  std::string gist() const;
  /// What else the autopsy or the stacks show.
  std::vector<std::string> findings() const;
};

/// As `status --json` and the page have it.
struct incident_row {
  struct repeat {
    double time = 0;
    std::optional<step_number> step;
    std::string action;
    double lost_secs = 0;
  };

  double time = 0;
  std::string kind;
  std::optional<trial_id> trial;
  std::optional<job_id> job;
  std::optional<step_number> step;
  std::string reason;
  std::string action;
  double lost_secs = 0;
  std::int64_t count = 1;
  std::vector<repeat> occurrences;
  std::string gist;
  std::vector<std::string> findings;
};

/// What the event says went wrong, if anything.
std::optional<incident> incident_in(const event& fact);

/// "left out its batch", and what else a rollback has done.
std::string action_of(const events::rolled_back& rollback);
/// "goal.py changed after step 73".
std::string change_text(const events::inputs_changed& change);

/// A `run_started` shows this if the command before it wrote no `run_ended`.
incident coordinator_killed(const event& next_start, double last_time);

/// In the order in which they first happened. If there are too many, the oldest are only counted.
class incident_list {
public:
  /// Returns its id, which is an earlier one's if it is a repeat.
  std::int64_t add(incident found);
  void charge(std::int64_t id, double lost_secs);

  const std::map<std::int64_t, incident>& all() const { return incidents_; }
  /// With repeats.
  std::int64_t count() const { return count_; }
  /// What `add` last returned.
  std::int64_t latest() const { return latest_; }
  std::int64_t forgotten() const { return forgotten_; }

private:
  using likeness = std::tuple<std::string, std::optional<trial_id>, std::optional<job_id>, std::string>;
  static likeness likeness_of(const incident& one) { return {one.kind, one.trial, one.job, one.pattern}; }

  std::map<std::int64_t, incident> incidents_;
  std::map<likeness, std::int64_t> ids_;
  std::int64_t count_ = 0;
  std::int64_t latest_ = 0;
  std::int64_t forgotten_ = 0;
};

/// The one line of a reason that says most: of a traceback, the exception.
std::string gist_of(const std::string& reason);

/// Without the end of the job's log, if it quotes that.
std::string without_log(const std::string& reason);

incident_row row_of(const incident& one);

/// The latest `most`, under a heading. Empty if there are none.
std::string incidents_text(const incident_list& incidents, bool sweep, std::size_t most);

/// "2026-12-27 03:12:07 CET", in this machine's time zone.
std::string clock_time(double unix_secs);

}  // namespace troupe
