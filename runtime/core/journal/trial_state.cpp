#include "runtime/core/journal/trial_state.hpp"

#include <algorithm>

#include "runtime/core/base/overloaded.hpp"

namespace troupe {
namespace {

void add_score(trial_state& state, step_number step, const metric_map& metrics, const objective_config& objective) {
  if (!metrics.contains(objective.metric)) return;
  const score result{step, metrics.at(objective.metric)};
  state.results.push_back(result);
  const std::optional<score> best = state.best();
  if (!objective.gains(result.value, best ? std::optional{best->value} : std::nullopt)) return;
  state.gains.push_back(result);
  if (state.gains.size() > trial_state::gains_remembered) state.gains.pop_front();
}

void add_result(trial_state& state, const job_id& job, step_number step, const metric_map& metrics,
                const std::optional<objective_config>& objective) {
  job_record& record = state.jobs[job];
  record.last_result = step;
  record.results.insert_or_assign(record.results.end(), step, metrics);
  if (const auto saved = state.checkpoints.find(step); saved != state.checkpoints.end())
    saved->second.results[job] = metrics;
  if (objective && objective->job == job) add_score(state, step, metrics, *objective);
}

void void_after(trial_state& state, step_number last) {
  for (auto& [job, record] : state.jobs) record.results.erase(record.results.upper_bound(last), record.results.end());
  state.checkpoints.erase(state.checkpoints.upper_bound(last), state.checkpoints.end());
  const auto newest = state.checkpoints.find(last);
  if (newest == state.checkpoints.end()) return;
  // The trial may end at this step, so every job has to process it, even one that had passed over it.
  newest->second.skipped_by.clear();
  for (auto& [job, record] : state.jobs)
    record.last_result =
        std::min(record.last_result, last == 0 || newest->second.results.contains(job) ? last : last - 1);
}

/// The objective never runs ahead of its verdicts, so it has no result to void.
void discard(trial_state& state, const events::discarded& fact) {
  state.stop = fact;
  state.halt.reset();
  std::erase_if(state.rollbacks, [&](const events::rolled_back& each) { return each.to_step >= fact.after_step; });
  std::erase_if(state.inexact, [&](const events::not_exact& each) { return each.step > fact.after_step; });
  void_after(state, fact.after_step);
}

void begin_phase(trial_state& state, const events::phase_began& fact) {
  state.phases.push_back(fact);
  state.last_step_has_moved = true;
  state.training_end.reset();
  state.stop.reset();
  state.results.clear();
  state.gains.clear();
}

}  // namespace

void trial_state::apply(const event_body& fact, const std::optional<objective_config>& first_objective) {
  const std::optional<objective_config>& objective = objective_now(first_objective);
  const auto change_checkpoint = [this](step_number step, auto change) {
    if (const auto saved = checkpoints.find(step); saved != checkpoints.end()) change(saved->second);
  };
  std::visit(
      overloaded{
          [&](const events::trial_started& e) { started = e; },
          [&](const events::trial_reopened&) {
            ended.reset();
            halt.reset();
            training_end.reset();
            script_finished = false;
            // An early stop is judged anew, by the rule as it now stands.
            if (stop && stop->outcome == trial_outcome::early_stopped) stop.reset();
            // The user may have restored a damaged file.
            for (auto& [step, record] : checkpoints) record.damaged = false;
          },
          [&](const events::job_started& e) { jobs[e.job].attempts = e.attempt; },
          [&](const events::job_lost& e) { jobs[e.job].attempts = e.attempt; },
          [&](const events::checkpoint_saved& e) {
            checkpoint_record& record = checkpoints[e.step];
            furthest_saved = std::max(furthest_saved.value_or(0), e.step);
            record.kind = e.kind;
            record.files = e.files;
            record.damaged = false;
          },
          [&](const events::checkpoint_removed& e) { checkpoints.erase(e.step); },
          [&](const events::checkpoint_damaged& e) { change_checkpoint(e.step, [](auto& r) { r.damaged = true; }); },
          [&](const events::checkpoint_skipped& e) {
            change_checkpoint(e.step, [&](auto& r) { r.skipped_by.insert(e.job); });
          },
          [&](const events::eval_done& e) { add_result(*this, e.job, e.step, e.metrics, objective); },
          [&](const events::decode_done& e) { add_result(*this, e.job, e.step, e.metrics, objective); },
          [&](const events::rolled_back& e) {
            rollbacks.push_back(e);
            losses.erase(losses.upper_bound(e.to_step), losses.end());
            training_end.reset();
            std::erase_if(checkpoints,
                          [&](const auto& saved) { return saved.first > e.to_step && !saved.second.scheduled(); });
            if (!e.voids) return;
            void_after(*this, e.to_step);
            rescore(objective);
          },
          [&](const events::training_ended& e) { training_end = e; },
          [&](const events::progress& e) {
            losses.insert_or_assign(losses.end(), e.step, e.loss);
            if (losses.size() > losses_remembered) losses.erase(losses.begin());
          },
          [&](const events::replay_terms& e) {
            replay_terms = e.hash;
            losses.clear();
          },
          [&](const events::not_exact& e) { inexact.push_back(e); },
          [&](const events::kernels_relaxed& e) { relaxed = e; },
          [&](const events::moved_inline& e) { moved_inline.insert(e.job); },
          [&](const events::phase_began& e) { begin_phase(*this, e); },
          [&](const events::last_step_moved&) { last_step_has_moved = true; },
          [&](const events::job_warned& e) { warnings.insert(e.text); },
          [&](const events::script_finished&) { script_finished = true; },
          [&](const events::halted& e) { halt = e; },
          [&](const events::rung_judged& e) { rungs[e.step] = e; },
          [&](const events::discarded& e) { discard(*this, e); },
          [&](const events::exported& e) { exports[e.name] = e.step; },
          [&](const events::export_removed& e) { exports.erase(e.name); },
          [&](const events::trial_ended& e) { ended = e; },
          [](const auto&) {},
      },
      fact);
}

void trial_state::rescore(const std::optional<objective_config>& first_objective) {
  const std::optional<objective_config>& objective = objective_now(first_objective);
  results.clear();
  gains.clear();
  if (!objective || !jobs.contains(objective->job)) return;
  for (const auto& [step, metrics] : jobs.at(objective->job).results)
    if (phases.empty() || step > phase_start()) add_score(*this, step, metrics, *objective);
}

std::set<std::string_view> trial_state::files_in_use() const {
  std::set<std::string_view> names;
  for (const auto& [step, record] : checkpoints)
    for (const checkpoint_file& file : record.files) names.insert(file.name);
  return names;
}

std::optional<score> trial_state::best() const { return gains.empty() ? std::nullopt : std::optional{gains.back()}; }

jump_map trial_state::jumps() const {
  jump_map map;
  for (const events::rolled_back& rollback : rollbacks) {
    map.erase(map.upper_bound(rollback.parts_at()), map.end());
    map[rollback.parts_at()] = rollback.next_batch;
  }
  return map;
}

std::int64_t trial_state::rollbacks_counted() const {
  return std::ranges::count(rollbacks, false, &events::rolled_back::widens);
}

step_number trial_state::last_result(const job_id& job) const {
  const auto record = jobs.find(job);
  return record == jobs.end() ? 0 : record->second.last_result;
}

bool trial_state::owes(const job_id& job, step_number step) const {
  const auto saved = checkpoints.find(step);
  // A later phase's results come with its checkpoints.
  return phases.empty() && saved != checkpoints.end() && saved->second.scheduled() && step > last_result(job) &&
         !saved->second.skipped_by.contains(job);
}

std::vector<step_number> trial_state::owed(const job_id& job) const {
  std::vector<step_number> steps;
  for (auto saved = checkpoints.upper_bound(last_result(job)); saved != checkpoints.end(); ++saved)
    if (owes(job, saved->first)) steps.push_back(saved->first);
  return steps;
}

bool trial_state::is_whole(step_number step) const {
  const auto saved = checkpoints.find(step);
  return saved != checkpoints.end() && !saved->second.damaged;
}

std::optional<step_number> trial_state::newest_whole(step_number step) const {
  for (auto saved = std::reverse_iterator{checkpoints.upper_bound(step)}; saved != checkpoints.rend(); ++saved)
    if (!saved->second.damaged) return saved->first;
  return std::nullopt;
}

}  // namespace troupe
