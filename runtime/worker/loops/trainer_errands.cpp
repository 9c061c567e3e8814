#include "runtime/worker/loops/trainer_errands.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {

void trainer_errands::add(const checkpoint_saved& offer) {
  if (last_offered_[offer.scorer] == offer.checkpoint.step) return;
  last_offered_[offer.scorer] = offer.checkpoint.step;
  offers_.push_back(offer);
}

void trainer_errands::add(const finish_training& order) {
  if (!finish_) finish_ = order;
}

bool trainer_errands::advance(std::optional<step_number> own_step) {
  return offers_.empty() ? finish() : score(own_step);
}

bool trainer_errands::score(std::optional<step_number> own_step) {
  if (!pass_) {
    const checkpoint_saved& offer = offers_.front();
    scorer_ = model_.inline_scorer(offer.scorer);
    ensure(scorer_ != nullptr, "only a model that can score is asked to");
    pass_.emplace(attempt_id{offer.attempt.trial, offer.scorer, offer.attempt.number}, offer.checkpoint, *scorer_,
                  setup_, tools_, vitals_);
  }
  const bool more = pass_->advance();
  if (!pass_->done()) return more;
  pass_.reset();
  offers_.pop_front();
  if (!offers_.empty() || !own_step) return true;
  vitals_.loading = true;
  vitals_.step = *own_step;
  if (!model_.resume_in_place(*own_step)) model_.resume_after_scoring(tools_.files.open(setup_, *own_step));
  return true;
}

bool trainer_errands::finish() {
  if (!finishing_) {
    finishing_ = true;
    vitals_.loading = true;
    std::optional<checkpoint_reader> best;
    // The step is what names a checkpoint that turns out to be damaged.
    if (finish_->best) vitals_.step = finish_->best->step;
    if (finish_->best) best.emplace(tools_.files.open(setup_, finish_->best->step));
    vitals_.step = finish_->last.step;
    model_.begin_finishing(*finish_, tools_.files.open(setup_, finish_->last.step), best ? &*best : nullptr);
  }
  const std::optional<std::string> output = model_.finish();
  vitals_.awaiting = !output;
  if (output) next_phase_ = model_.take_next_phase();
  if (next_phase_) {
    finish_.reset();
    finishing_ = false;
  }
  finished_ = output && !next_phase_;
  if (finished_) tools_.report(training_finished{setup_.attempt, *output});
  return false;
}

}  // namespace troupe
