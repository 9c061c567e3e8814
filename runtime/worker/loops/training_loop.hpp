#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/worker/loops/checkpoint_schedule.hpp"
#include "runtime/worker/loops/trainer_errands.hpp"

namespace troupe {

/// The trainer's work: have the model step, check the losses, report, save.
class training_loop final : public job_work {
public:
  using save_sink = std::function<void(save_checkpoint)>;

  training_loop(const start_job& start, job_tools tools, job_vitals& vitals, std::shared_ptr<snapshot> buffer,
                save_sink save);
  ~training_loop() override;

  void on(const train_until& permit);
  void on(const roll_back& order);
  void on(const save_resume_checkpoint& order);
  void on(const stop_job& order);
  void on(const snapshot_released& released);
  void on(const result_given& result) { model_->give_result(result); }
  void on(const replica_answer& answer) { model_->hear_follower(answer); }
  void on(const park_trainer& order);
  void on(const checkpoint_saved& offer) { errands_.add(offer); }
  void on(const finish_training& order) { errands_.add(order); }

  bool advance() override;
  bool finished() const override {
    return stopping_ && !writing_ && (!stepping_ || !save_before_stopping_ || waits_for_result_);
  }

private:
  /// What has been found out about the step that the model is at.
  enum class step_mark { none, wants_checkpoint, last, data_ended };

  void restore(const training_start& start);
  void restore_held(held_state held);
  bool needs_scheduled_checkpoint() const;
  bool advance_parked();
  bool rest();
  void report_pause();
  step_number end_of_range() const;
  bool step();
  void on_stepped(const stepped& made);
  void check_outcomes(bool wait);
  void watch_for_spike(const step_outcome& outcome);
  void report_progress();
  bool save(checkpoint_kind kind);
  bool wants_hold() const;
  bool hold();
  void report_trouble();

  job_setup setup_;
  job_tools tools_;
  job_vitals& vitals_;
  std::shared_ptr<snapshot> buffer_;
  save_sink save_;
  std::unique_ptr<training_model> model_;
  checkpoint_schedule schedule_;
  trainer_errands errands_{*model_, setup_, tools_, vitals_};

  training_position position_;
  step_mark mark_ = step_mark::none;
  step_outcome latest_;
  jump_map jumps_;
  rate_scales rates_;
  train_until permit_;
  bool stepping_ = false;  // Steps are under way in another process.
  bool waits_for_result_ = false;
  bool parked_ = false;
  step_number paused_at_ = -1;

  step_number saved_step_ = -1;
  step_number scheduled_step_ = -1;  // The newest that has a scheduled checkpoint.
  std::optional<save_checkpoint> writing_;
  std::int64_t saves_ = 0;
  std::int64_t checkpoints_ = 0;  // As `train_until` counts them.
  std::optional<instant> stalled_since_;
  bool resume_save_wanted_ = false;

  std::optional<loss_out_of_bounds> bad_;
  std::int64_t bad_steps_ = 0;
  std::exception_ptr error_;
  bool awaiting_roll_back_ = false;
  bool stopping_ = false;
  bool save_before_stopping_ = false;

  instant reported_at_;
  step_number reported_step_ = 0;
};

}  // namespace troupe
