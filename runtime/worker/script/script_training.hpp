#pragma once

#include "runtime/core/base/clock.hpp"
#include "runtime/worker/script/hold_pace.hpp"
#include "runtime/worker/script/replay_check.hpp"
#include "runtime/worker/script/script_process.hpp"
#include "runtime/worker/script/step_replay.hpp"

namespace troupe {

/// A script's loop. It is granted a range of steps at a time, so no step waits for a message.
class script_training final : public training_model {
public:
  explicit script_training(std::shared_ptr<script_process> process) : process_{std::move(process)} {}

  std::optional<step_number> last_step() const override { return last_step_; }
  std::optional<step_number> checkpoint_every() const override { return process_->declared().checkpoint_every; }

  step_result step(step_number until) override;
  void pause() override { process_->host().control().pause = 1; }
  std::vector<step_outcome> take_outcomes(bool /*wait*/) override { return std::exchange(outcomes_, {}); }
  void skip_to(batch_number next_batch) override { jump_ = next_batch; }
  void scale_rates(double scale) override { rate_scale_ = scale; }
  void set_lineage(std::uint64_t lineage) override { lineage_ = lineage; }
  void capture(snapshot& into) override;
  void restore(const checkpoint_reader& from) override { load(from, true); }

  void check_idle() override {
    await_resumed();
    process_->check_idle();
  }
  bool can_restore() const override { return process_->alive(); }
  std::optional<step_number> hold_due() const override;
  held_copy hold() override;
  metric_map take_usage() override { return process_->usage.take(); }
  bool uses_gpu() const override { return process_->usage.has_seen_gpu(); }
  bool can_examine(step_number steps) const override;
  void begin_autopsy(const examine_step& order, const held_slot& held, const checkpoint_opener& open) override;
  std::string replay_terms() const override { return replays_.terms(); }
  void try_step(step_number step) override;
  bool has_epochs() const override { return process_->declared().has_epochs; }
  void restore_held(const held_state& from) override;
  void give_result(const result_given& result) override;
  std::unique_ptr<scoring_model> inline_scorer(const job_id& job) override;
  void resume_after_scoring(const checkpoint_reader& own) override { load(own, false); }
  bool resume_in_place(step_number own_step) override;
  next_phase pass_phase(const finish_training& end, const checkpoint_reader& last, const checkpoint_reader* best,
                        bool is_behind) override;
  std::optional<next_phase> take_next_phase() override { return std::exchange(next_phase_, std::nullopt); }
  void begin_finishing(const finish_training& order, const checkpoint_reader& last,
                       const checkpoint_reader* best) override;
  std::optional<std::string> finish() override;

private:
  void grant(step_number until);
  step_result hear();
  void ask_for_result(const frames::want_result& request);
  void take(const frames::steps& report);
  void check_replay();
  void take_last_words(const frames::failed& account);
  void load(const checkpoint_reader& from, bool resumed);
  void await_restored(step_number step);
  void await_resumed();
  next_phase enter_phase(const json& frame);

  std::shared_ptr<script_process> process_;
  std::optional<step_number> last_step_ = process_->declared().last_step;  // A checkpoint of other replicas moves it.
  step_number step_ = 0;
  std::optional<step_number> granted_;
  instant granted_at_;
  hold_pace pace_{process_->setup().config.train.log_every};
  std::optional<batch_number> jump_;
  double rate_scale_ = 1;
  std::uint64_t lineage_ = 0;
  replay_check replays_{process_->setup(), process_->declared().platform};
  step_number first_granted_ = 0;
  bool replay_has_differed_ = false;
  std::vector<step_outcome> outcomes_;
  std::optional<next_phase> next_phase_;
  bool is_resuming_ = false;  // In place. The answer is awaited late, since replicas do that together.
  std::int64_t requests_ = 0;
  bool waits_for_result_ = false;
  std::optional<autopsy> autopsy_;
};

}  // namespace troupe
