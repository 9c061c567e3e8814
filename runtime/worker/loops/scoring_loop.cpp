#include "runtime/worker/loops/scoring_loop.hpp"

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {

scoring_loop::scoring_loop(const start_job& start, job_tools tools, job_vitals& vitals)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      model_{call_task([&] { return tools_.learning.make_scoring_model(setup_); })} {}

void scoring_loop::on(const checkpoint_saved& offer) {
  if (stopping_ || scoring_ || offer.checkpoint.step == step_) return;
  const attempt_id& attempt = setup_.attempt;
  vitals_.step = step_ = offer.checkpoint.step;
  tools_.report(eval_started{attempt, unix_time(), step_});
  vitals_.loading = true;
  const checkpoint_reader checkpoint = tools_.files.open(setup_, offer.checkpoint);
  if (attempt.job.decodes()) rows_ = tools_.files.stage(setup_.run_directory, attempt, step_, "");
  call_task([&] { model_->begin(checkpoint, rows_.get()); });
  scoring_ = true;
}

bool scoring_loop::advance() {
  if (stopping_ || !scoring_) return false;
  const scoring_result result = call_task([&] { return model_->advance(); });
  vitals_.awaiting = std::holds_alternative<under_way>(result);
  const auto* done = std::get_if<scored>(&result);
  if (done == nullptr) return !vitals_.awaiting;
  scoring_ = false;
  if (rows_) {
    rows_->sync();
    rows_.reset();
    tools_.report(decode_done{setup_.attempt, unix_time(), step_, done->metrics, done->examples});
  } else {
    tools_.report(eval_done{setup_.attempt, unix_time(), step_, done->metrics, done->examples});
  }
  return false;
}

}  // namespace troupe
