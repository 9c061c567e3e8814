#include "runtime/worker/loops/scoring_pass.hpp"

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {

scoring_pass::scoring_pass(attempt_id scorer, const checkpoint_ref& checkpoint, scoring_model& model,
                           const job_setup& setup, const job_tools& tools, job_vitals& vitals)
    : scorer_{std::move(scorer)}, step_{checkpoint.step}, model_{model}, setup_{setup}, tools_{tools}, vitals_{vitals} {
  tools_.report(eval_started{scorer_, unix_time(), step_});
  vitals_.step = step_;
  vitals_.loading = true;
  if (scorer_.job.decodes()) rows_ = tools_.files.stage(setup.run_directory, {scorer_, step_});
  if (!call_task([&] { return model_.begin_in_place(step_, rows_.get()); })) begin_from_file();
}

void scoring_pass::begin_from_file() {
  job_setup job = setup_;
  job.reads_optimizers = model_.reads_optimizers();
  const checkpoint_reader reader = tools_.files.open(job, step_);
  call_task([&] { model_.begin(reader, rows_.get()); });
}

bool scoring_pass::advance() {
  const scoring_result result = call_task([&] { return model_.advance(); });
  vitals_.awaiting = std::holds_alternative<under_way>(result);
  if (std::holds_alternative<optimizers_wanted>(result)) {
    vitals_.loading = true;
    begin_from_file();
  }
  const auto* whole = std::get_if<scored>(&result);
  if (whole == nullptr) return !vitals_.awaiting;
  done_ = true;
  if (rows_) {
    rows_->sync();
    tools_.report(decode_done{scorer_, unix_time(), step_, whole->metrics, whole->examples});
  } else {
    tools_.report(eval_done{scorer_, unix_time(), step_, whole->metrics, whole->examples});
  }
  return true;
}

}  // namespace troupe
