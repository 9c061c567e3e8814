#include "runtime/worker/loops/scoring_loop.hpp"

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/config/run_length.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

scoring_loop::scoring_loop(const start_job& start, job_tools tools, job_vitals& vitals)
    : setup_{setup_for(start, tools)},
      tools_{std::move(tools)},
      vitals_{vitals},
      config_{setup_.config.scorers.at(start.attempt.job)},
      examiner_{tools_.learning.make_examiner(setup_)},
      rows_{examiner_->rows()} {
  if (config_.max_batches) rows_ = std::min(rows_, *config_.max_batches * config_.batch_size);
}

void scoring_loop::on(const checkpoint_saved& offer) {
  if (stopping_ || pass_ || std::exchange(last_offered_, offer.step) == offer.step) return;
  const attempt_id& attempt = setup_.attempt;
  tools_.report(eval_started{attempt, unix_time(), offer.step});
  vitals_.step = offer.step;
  vitals_.loading = true;
  const checkpoint_reader checkpoint{tools_.files, setup_.run_directory / layout::checkpoint(attempt.trial, offer.step),
                                     offer.step};
  examiner_->load(checkpoint);
  pass_ = pass{.step = offer.step,
               .epoch = run_length{setup_.config, setup_.data}.epoch_after(checkpoint.position().next_batch)};
  if (!config_.decodes) return;
  const std::string name = layout::staged(layout::decode(attempt.trial, attempt.job, offer.step), attempt);
  pass_->predictions = tools_.files.open_for_writing(setup_.run_directory / name, 0);
}

bool scoring_loop::advance() {
  if (stopping_ || !pass_) return false;
  examine_batch(*pass_);
  if (pass_->rows_done < rows_) return true;
  finish(*pass_);
  pass_.reset();
  return false;
}

void scoring_loop::examine_batch(pass& current) {
  const std::int64_t count = std::min(config_.batch_size, rows_ - current.rows_done);
  const batch_result result = examiner_->examine(current.rows_done, count);
  current.rows_done += count;
  for (const auto& [name, part] : result.metrics) {
    current.metrics[name].sum += part.sum;
    current.metrics[name].weight += part.weight;
  }
  if (!current.predictions) return;
  std::string lines;
  for (const prediction& row : result.predictions)
    lines += fmt::format("{{\"row\":{},\"reference\":{},\"prediction\":{}}}\n", row.row, row.reference, row.predicted);
  try {
    current.predictions->append(lines);
  } catch (const storage_error& error) {
    throw storage_error{fmt::format("{} (about {} bytes needed)", error.what(), std::ssize(lines) * rows_ / count)};
  }
}

void scoring_loop::finish(pass& current) {
  metric_map metrics;
  for (const auto& [name, total] : current.metrics) metrics[name] = total.sum / total.weight;
  if (current.predictions) {
    current.predictions->sync();
    tools_.report(decode_done{setup_.attempt, unix_time(), current.step, metrics, rows_});
  } else {
    examiner_->on_end(current.step, current.epoch, metrics);
    tools_.report(eval_done{setup_.attempt, unix_time(), current.step, metrics, rows_});
  }
}

}  // namespace troupe
