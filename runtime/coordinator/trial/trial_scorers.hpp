#pragma once

#include "runtime/coordinator/policy/evaluation_pace.hpp"
#include "runtime/coordinator/trial/job_life.hpp"
#include "runtime/coordinator/trial/trial_verdict.hpp"

namespace troupe {

/// A trial's evalers and decoders: which checkpoint each gets next. A scorer has a lease on that checkpoint until its
/// result is in or its worker is gone.
class trial_scorers {
public:
  /// How many more checkpoints the trainer may take before this job has too many to do.
  struct backlog_room {
    job_id job;
    std::int64_t checkpoints = 0;
  };

  struct trainer_outlook {
    bool more_to_come = false;
    bool can_score = false;
  };

  trial_scorers(trial_ledger& ledger, const trial_verdict& verdict, job_life& trainer, instant now);

  /// That of the trainer, for a job that runs inside it. Null if the trial has no such scorer.
  job_life* life(const job_id& job);
  std::vector<job_life*> lives();

  void on(const worker_hired& hired, instant now);
  void on(const worker_gone& gone, instant now);
  void on_trainer_gone(const attempt_id& trainer);
  void on(const eval_started& started, instant now);
  void on(const eval_done& done, instant now);
  void on(const decode_done& done, instant now);

  /// That job has run out of a GPU's memory. Returns whether some scorer will move into the trainer for it.
  bool make_room_for(const job_id& job);
  /// Those that are to move do so once their own process is gone. Returns whether any has yet to.
  bool move_inline(instant now);
  bool in_trainer(const job_id& job) const {
    return ledger_.config().scorers.at(job).in_trainer || state().moved_inline.contains(job);
  }

  /// Returns when to be called again, if a job is waiting for its time.
  std::optional<instant> steer(trainer_outlook trainer, instant now);
  void stop_all(instant now);
  /// Stops all but those that are at work on a checkpoint up to `step`. A later step's number may then come again.
  void clear(step_number step, instant now);
  bool are_clear_of(step_number step) const;

  /// Whether a job that runs inside the trainer has a checkpoint to do.
  bool need_trainer() const;
  bool leased_after(step_number step) const;
  /// The least of any job that takes every checkpoint.
  std::optional<backlog_room> least_room() const;

private:
  struct scorer {
    job_life life;
    evaluation_pace pace;
    std::optional<step_number> lease;
    bool start_recorded = false;
    std::optional<job_id> moves_for;
  };

  const trial_state& state() const { return ledger_.state(); }
  std::optional<instant> steer(const job_id& job, scorer& own, trainer_outlook trainer, instant now);
  std::vector<step_number> owed_after_skipping(const job_id& job, const scorer& own);
  bool accept_result(const job_id& job, step_number step, const metric_map& metrics, instant now);

  trial_ledger& ledger_;
  const trial_verdict& verdict_;
  job_life& trainer_;
  std::map<job_id, scorer> scorers_;
};

}  // namespace troupe
