#include "runtime/worker/loops/scoring_loop.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {

scoring_loop::scoring_loop(const start_job& start, job_tools tools, job_vitals& vitals)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      model_{call_task([&] { return tools_.learning.make_scoring_model(setup_); })} {}

void scoring_loop::on(const checkpoint_saved& offer) {
  if (stopping_ || pass_ || offer.checkpoint.step == step_) return;
  step_ = offer.checkpoint.step;
  pass_.emplace(setup_.attempt, offer.checkpoint, *model_, setup_, tools_, vitals_);
}

bool scoring_loop::advance() {
  if (stopping_) return false;
  if (!pass_) {
    model_->check_idle();
    return false;
  }
  const bool more = pass_->advance();
  if (pass_->done()) pass_.reset();
  return more;
}

}  // namespace troupe
