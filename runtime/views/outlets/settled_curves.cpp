#include "runtime/views/outlets/settled_curves.hpp"

#include "runtime/coordinator/policy/rollback_rule.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "runtime/views/report/curves.hpp"

namespace troupe {

step_number settled_through(const trial_state& trial, const trial_config& config, const events::forked* fork) {
  step_number last = rollback_rule{config.recovery, trial, fork}.floor();
  for (const auto& [job, scorer] : config.scorers)
    if (const std::vector<step_number> owed = trial.owed(job); !owed.empty()) last = std::min(last, owed.front() - 1);
  return trial.results.empty() ? last : std::min(last, trial.results.back().step);
}

void settled_curves::apply(const event& fact) {
  if (const auto voided = voided_by(fact))
    for (auto step = waiting_.upper_bound(voided->after_step); step != waiting_.end();) {
      std::erase_if(step->second, [&](const auto& row) { return voided->covers(row.first); });
      step = step->second.empty() ? waiting_.erase(step) : std::next(step);
    }
  if (const auto* progress = fact.as<events::progress>()) {
    metric_map values = progress->metrics;
    values.insert({{std::string{trial_curves::loss}, progress->loss},
                   {std::string{trial_curves::learning_rate}, progress->learning_rate},
                   {std::string{trial_curves::speed}, progress->steps_per_sec}});
    add(trainer_job, progress->step, fact.time, values);
  } else if (const auto* evaluated = fact.as<events::eval_done>()) {
    add(evaluated->job, evaluated->step, fact.time, evaluated->metrics);
  } else if (const auto* decoded = fact.as<events::decode_done>()) {
    add(decoded->job, decoded->step, fact.time, decoded->metrics);
  }
}

void settled_curves::add(const job_id& job, step_number step, double time, const metric_map& values) {
  // A restart makes steps again.
  if (sent_.contains(job) && step <= sent_.at(job)) return;
  frames::tracked_row& row = waiting_[step][job] = {step, time};
  for (const auto& [name, value] : values) row.values[job.trains() ? name : job.text() + "/" + name] = value;
}

std::vector<frames::tracked_row> settled_curves::rows(step_number through, std::size_t most) const {
  std::vector<frames::tracked_row> found;
  std::size_t values = 0;
  for (auto step = waiting_.begin(); step != waiting_.upper_bound(through) && values < most; ++step) {
    frames::tracked_row& row = found.emplace_back(step->first, step->second.begin()->second.time);
    for (const auto& [job, own] : step->second) row.values.insert(own.values.begin(), own.values.end());
    values += row.values.size();
  }
  return found;
}

void settled_curves::sent(step_number through) {
  for (; !waiting_.empty() && waiting_.begin()->first <= through; waiting_.erase(waiting_.begin()))
    for (const auto& [job, row] : waiting_.begin()->second) sent_[job] = row.step;
}

}  // namespace troupe
