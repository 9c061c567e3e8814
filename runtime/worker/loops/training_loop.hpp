#pragma once

#include "runtime/core/storage/step_record.hpp"
#include "runtime/worker/loops/loss_watch.hpp"
#include "runtime/worker/loops/progress_meter.hpp"
#include "runtime/worker/loops/save_pipeline.hpp"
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
  void on(const examine_step& order);
  void on(const checkpoint_saved& offer) { errands_.add(offer); }
  void on(const finish_training& order) { errands_.add(order); }

  bool advance() override;
  bool finished() const override;

private:
  /// What the supervisor has it do. It only ever moves down this list.
  enum class phase {
    training,
    parked,  // The steps beyond the trial's end no longer count, but its errands do.
    saving_to_stop,
    ending_step_to_stop,  // It was parked, so there is nothing to save.
    stopped,
  };

  /// Where a model that lives in another process is.
  enum class steps { none_under_way, under_way, waiting_for_result };

  /// What has been found out about the step that the model is at.
  enum class step_mark { none, wants_checkpoint, last, data_ended };

  void restore(const training_start& start);
  void restore_held(held_state held);
  std::unique_ptr<training_model> make_model(const training_start& start);
  void begin_phase();
  bool run_errand(std::optional<step_number> own_step);
  bool advance_training();
  bool advance_parked();
  bool rest();
  void report_pause();
  step_number end_of_range() const;
  bool advance_stopping();
  void plan_steps();
  bool step();
  void on_stepped(const stepped& made);
  void check_outcomes(bool wait);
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
  // Of a script's loop after its first: the step that it follows, and the tensors that it began with not finite.
  std::optional<step_number> phase_start_;
  std::vector<std::string> non_finite_in_phase_;
  std::unique_ptr<training_model> model_;
  save_pipeline saves_;
  loss_watch losses_{setup_.attempt, setup_.config.recovery};
  progress_meter meter_;
  step_record record_{setup_.run_directory / layout::step_record(setup_.attempt.trial)};
  trainer_errands errands_{*model_, setup_, tools_, vitals_};

  phase phase_ = phase::training;
  steps steps_ = steps::none_under_way;
  training_position position_;
  step_mark mark_ = step_mark::none;
  jump_map jumps_;
  rate_scales rates_;
  train_until permit_;
  step_number paused_at_ = -1;
  std::exception_ptr error_;
};

}  // namespace troupe
