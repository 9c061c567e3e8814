#include "runtime/views/report/tensorboard.hpp"

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/journal/inheritance.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/console.hpp"
#include "runtime/views/report/decode_samples.hpp"

namespace troupe {
namespace {

constexpr std::size_t samples_shown = 10;
constexpr double quick_secs = 1;

std::string samples_text(const path& file) {
  std::string text;
  const decode_table table = read_decode_table(file, {samples_shown, samples_shown});
  for (const decoded_row& row : table.first_rows) {
    text += fmt::format("row {}\n", row.row);
    for (const std::string& column : table.columns)
      if (const auto cell = row.cells.find(column); cell != row.cells.end())
        text += fmt::format("  {:11} {}\n", column + ":",
                            cell->second.kind == cell_kind::text ? cell->second.text : name_of(cell->second.kind));
  }
  return text;
}

}  // namespace

void tensorboard_view::recall(const event& fact) {
  if (const auto* origin = fact.as<events::forked>()) fork_ = *origin;
  if (fact.trial) unless_failed([&] { draw(fact); });
}

void tensorboard_view::show() {
  unless_failed([&] {
    for (auto& [trial, files] : files_)
      for (auto& [job, file] : files) file.show();
  });
}

void tensorboard_view::on(const event& fact) {
  if (const auto* origin = fact.as<events::forked>()) fork_ = *origin;
  if (!fact.trial) return;
  unless_failed([&] {
    draw(fact);
    // TensorBoard looks only every few seconds, so quick progress goes out together with what follows it.
    double& shown_at = shown_at_[*fact.trial];
    if (fact.as<events::progress>() != nullptr && std::abs(fact.time - shown_at) < quick_secs) return;
    shown_at = fact.time;
    for (auto& [job, file] : files_[*fact.trial]) file.show();
  });
}

void tensorboard_view::draw(const event& fact) {
  with_inherited(fact, fork_, [&](const event& drawn) { write(drawn, fact.trial.value()); });
}

void tensorboard_view::unless_failed(const std::function<void()>& work) {
  try {
    if (!failed_) work();
  } catch (const std::exception& error) {
    failed_ = true;
    files_.clear();
    print_warning(std::string{"no more TensorBoard files until the run is continued: "} + error.what());
  }
}

tensorboard_file& tensorboard_view::file_for(const event& fact, const job_id& job) {
  const trial_id trial = fact.trial.value();
  auto& files = files_[trial];
  if (!files.contains(job)) files.try_emplace(job, run_ / layout::summaries(trial, job), fact.time);
  return files.at(job);
}

void tensorboard_view::write(const event& fact, trial_id trial) {
  const job_id& trainer = trainer_job;
  if (const auto voided = voided_by(fact))
    for (auto& [job, file] : files_[trial])
      if (voided->covers(job)) file.rewind(voided->after_step);
  std::visit(
      overloaded{
          [&](const events::trial_started&) {
            if (const path config = run_ / layout::trial_config(trial); real_file_system().exists(config))
              file_for(fact, trainer).add_text(fact.time, 0, "config", read_whole(real_file_system(), config));
          },
          [&](const events::progress& e) {
            metric_map values{{"loss", e.loss}, {"learning_rate", e.learning_rate}, {"steps_per_sec", e.steps_per_sec}};
            values.insert(e.metrics.begin(), e.metrics.end());
            file_for(fact, trainer).add_scalars(fact.time, e.step, values);
          },
          [&](const events::eval_done& e) { file_for(fact, e.job).add_scalars(fact.time, e.step, e.metrics); },
          [&](const events::decode_done& e) {
            tensorboard_file& file = file_for(fact, e.job);
            file.add_scalars(fact.time, e.step, e.metrics);
            file.add_text(fact.time, e.step, "samples", samples_text(run_ / layout::decode(trial, e.job, e.step)));
          },

          [&](const events::trial_ended&) {
            for (auto& [job, file] : files_[trial]) file.flush();
          },
          [](const auto&) {},
      },
      fact.body);
}

}  // namespace troupe
