#pragma once

#include <deque>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/worker/loops/job_tools.hpp"

namespace troupe {

/// The trainer's work: step, check the loss, report, save.
class training_loop final : public job_work {
public:
  using save_sink = std::function<void(save_checkpoint)>;

  training_loop(const start_job& start, job_tools tools, job_vitals& vitals, std::shared_ptr<snapshot> buffer,
                save_sink save);

  void on(const train_until& permit) { until_ = std::max(until_, permit.step); }
  void on(const roll_back& order);
  void on(const save_resume_checkpoint& /*order*/) { resume_save_wanted_ = true; }
  void on(const stop_job& order);
  void on(const snapshot_released& released);

  bool advance() override;
  bool finished() const override { return stopping_ && !writing_; }

private:
  void restore(const training_start& start);
  void step();
  void check_outcomes(bool wait);
  void report_progress(const step_plan& plan);
  bool save(checkpoint_kind kind);
  void report_trouble();

  job_setup setup_;
  job_tools tools_;
  job_vitals& vitals_;
  std::shared_ptr<snapshot> buffer_;
  save_sink save_;
  run_length length_;
  checkpoint_schedule schedule_;
  std::unique_ptr<learner> learner_;

  training_position position_;
  jump_map jumps_;
  std::deque<step_plan> unchecked_;  // Made, but their outcomes are still on the device.
  step_number until_ = 0;
  step_number paused_at_ = -1;

  step_number saved_step_ = -1;
  std::optional<save_checkpoint> writing_;
  std::int64_t saves_ = 0;
  std::optional<instant> stalled_since_;
  bool resume_save_wanted_ = false;

  std::optional<loss_out_of_bounds> bad_;
  std::exception_ptr error_;
  bool awaiting_roll_back_ = false;
  bool stopping_ = false;
  bool save_before_stopping_ = false;

  instant reported_at_;
  step_number reported_step_ = 0;
};

}  // namespace troupe
