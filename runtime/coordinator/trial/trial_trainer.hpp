#pragma once

#include "runtime/coordinator/trial/deep_rollback.hpp"
#include "runtime/coordinator/trial/pending_autopsy.hpp"

namespace troupe {

/// A trial's trainer: where it starts, how far it may go, and where it goes back to after a bad step.
class trial_trainer {
public:
  trial_trainer(trial_ledger& ledger, const trial_verdict& verdict, trial_artifacts& artifacts, deep_rollback& deep)
      : ledger_{ledger}, verdict_{verdict}, artifacts_{artifacts}, deep_{deep}, life_{trainer_job, ledger} {}

  job_life& life() { return life_; }

  /// With `scores_first`, it has to begin at a checkpoint.
  void on_hired(const worker_hired& hired, bool scores_first, instant now);
  void on(const job_busy& busy, instant /*now*/) { attempt_.busy_with = busy.text; }
  void on(const result_wanted& request, instant now);
  void on(const training_finished& finished, instant now);
  void on_failed(job_failed failure, instant now);
  void on_beat(const replica_beat& beat, instant now);
  /// For a trainer that is alive at this step.
  void tell_of_step(step_number step, instant now);
  void on(const training_progress& report, instant now);
  void on(const training_paused& paused, instant /*now*/) { attempt_.paused_at = paused.step; }
  void on(const training_ended& ended, instant now);
  void on(const last_step_moved& moved, instant now);
  void on(const kernel_missing& missing, instant now);
  /// Returns whether that is news.
  bool begin_phase(const phase_reached& reached);
  void on_inexact(const job_inexact& report);
  void on(const checkpoint_written& written, instant now);
  void on(const loss_out_of_bounds& bad, instant now);
  void on(const step_examined& news, instant /*now*/) {
    if (attempt_.autopsy) attempt_.autopsy->hear(news);
  }
  /// Rolls back or halts once an autopsy is over. Until then, returns when it will be at the latest.
  std::optional<instant> await_autopsy(instant now);

  /// Whether there are checkpoints left for this invocation to make.
  bool has_work() const;
  /// Starts the trainer if need be. Returns when its next resume checkpoint is due.
  std::optional<instant> keep_training(instant now);
  void permit(const std::optional<trial_scorers::backlog_room>& room);
  /// A script stays after its last step, because the code after its loop may use the loop's variables.
  void keep_for_finishing(instant now);
  /// It can publish nothing more.
  bool is_still() const { return life_.is(job_life::phase::absent) || attempt_.parked; }
  /// After running a scorer it goes back to its own checkpoint, which therefore has to be published by then.
  bool can_score() const;
  void give_result();
  /// The checkpoint that it may be loading.
  std::optional<step_number> checkpoint_in_use() const;

private:
  struct attempt_progress {
    bool repairs = false;
    step_number saved_step = 0;  // Where this attempt started, was rolled back to, or last saved.
    std::int64_t checkpoints = 0;
    train_until permitted{.step = -1};
    step_number paused_at = -1;
    std::int64_t last_serial = 0;
    std::int64_t last_bad_serial = 0;
    std::optional<instant> resume_save_at;
    std::optional<pending_autopsy> autopsy;
    step_number told_step = 0;  // The last that the journal has heard of, and when that was.
    instant told_at;
    std::string busy_with;
    std::map<int, result_wanted> wanted;  // By rank, as is the next.
    std::map<int, std::int64_t> last_request;
    bool replay_differed = false;
    bool parked = false;
    bool finishing = false;
  };

  const trial_state& state() const { return ledger_.state(); }
  bool has_new_steps() const;
  bool answer(const result_wanted& request);
  void record_results(const checkpoint_written& written);
  void publish_files(const checkpoint_written& written);
  void compare_replay(const training_progress& report);
  void show_status(const std::optional<trial_scorers::backlog_room>& room);
  training_start start_from(step_number step) const;
  void go_back(const loss_out_of_bounds& bad, std::vector<step_findings> autopsy, instant now);
  void halt(const loss_out_of_bounds& bad, std::vector<step_findings> autopsy, instant now);
  std::optional<metric_map> result_of(const job_id& scorer, step_number step) const;

  trial_ledger& ledger_;
  const trial_verdict& verdict_;
  trial_artifacts& artifacts_;
  deep_rollback& deep_;
  job_life life_;
  attempt_progress attempt_;
  step_number failed_at_ = 0;
};

}  // namespace troupe
