#include "runtime/coordinator/startup/parent_history.hpp"

#include <charconv>

#include "runtime/coordinator/policy/early_stopping.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/voiding.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// Drops every other point until the rest fit well into a line of the journal. The newest stay, for `step.result`.
template <class Point>
void thin_out(std::vector<Point>& points, std::size_t newest_kept) {
  constexpr std::size_t most_points = 2000;
  constexpr std::size_t most_bytes = 1 << 20;
  while (points.size() > most_points || to_text(as_json(points)).size() > most_bytes) {
    const std::size_t older = points.size() > 2 * newest_kept ? points.size() - newest_kept : points.size();
    std::size_t index = 0;
    std::erase_if(points, [&](const Point& /*point*/) {
      const std::size_t place = index++;
      return place < older && place % 2 == 0;
    });
  }
}

std::vector<events::progress> curve_of(file_system& files, const events::forked& origin) {
  std::vector<events::progress> curve;
  read_journal(files, path{origin.parent} / layout::journal, [&](const event& fact) {
    if (const auto* earlier = fact.as<events::forked>()) curve = earlier->curve;
    if (fact.trial != origin.parent_trial) return;
    if (const auto voided = voided_by(fact))
      while (!curve.empty() && curve.back().step > voided->after_step) curve.pop_back();
    if (const auto* point = fact.as<events::progress>(); point != nullptr && point->step <= origin.step)
      curve.push_back(*point);
  });
  thin_out(curve, 1);
  return curve;
}

}  // namespace

parent_history::parent_history(file_system& files, const fork_request& request) {
  const path directory = std::filesystem::weakly_canonical(std::filesystem::absolute(request.parent));
  if (files.exists(directory / layout::journal))
    read_journal(files, directory / layout::journal, [&](const event& fact) { state_.apply(fact); });
  if (!state_.started) throw input_error{request.parent, "this is not a troupe run", "name a run's directory"};
  origin_.parent = directory;
  origin_.parent_trial = trial_for(request);
  origin_.step = step_for(request);
  origin_.files = state_.trials.at(origin_.parent_trial).checkpoints.at(origin_.step).files;
  origin_.curve = curve_of(files, origin_);
  take_rollbacks();
  take_results(
      parse_trial_config(read_whole(files, directory / layout::trial_config(origin_.parent_trial))).early_stop);
}

trial_id parent_history::trial_for(const fork_request& request) const {
  std::optional<trial_id> id = state_.sweep ? request.trial : request.trial.value_or(0);
  if (!id && state_.ended) id = state_.ended->best_trial;
  if (!id) throw input_error{request.parent, "this sweep has no best trial yet", "choose one with --trial"};
  if (!state_.trials.contains(*id))
    throw input_error{request.parent, fmt::format("trial {} has not started", *id),
                      "see its trials with `troupe status`"};
  return *id;
}

step_number parent_history::step_for(const fork_request& request) const {
  const trial_state& trial = state_.trials.at(origin_.parent_trial);
  const std::string& word = request.step;
  std::optional<step_number> step;
  if (word == "last") step = trial.newest_whole();
  if (const auto best = trial.best(); best && word == "best") step = best->step;
  if (step_number number = 0;
      !word.empty() && std::from_chars(word.data(), word.data() + word.size(), number).ptr == word.data() + word.size())
    step = number;
  if (step && trial.is_whole(*step)) return *step;
  std::vector<std::string> kept;
  for (const auto& [saved, record] : trial.checkpoints)
    if (!record.damaged) kept.push_back(std::to_string(saved));
  throw input_error{
      "--step",
      fmt::format("trial {} of {} keeps no checkpoint {}", origin_.parent_trial, request.parent, quoted_value(word)),
      kept.empty() ? "wait until it has one" : "choose best, last, or one of " + abridged(joined(kept), 300)};
}

/// Those that came before the checkpoint. No later one has gone back past it, or it would be void.
void parent_history::take_rollbacks() {
  if (state_.fork) {
    origin_.rollbacks = state_.fork->rollbacks;
    origin_.rate_scale = state_.fork->rate_scale;
  }
  std::vector<events::rolled_back> own = state_.trials.at(origin_.parent_trial).rollbacks;
  while (!own.empty() && own.back().parts_at() >= origin_.step) own.pop_back();
  if (!own.empty()) origin_.rate_scale = own.back().rate_scale;
  origin_.rollbacks.insert(origin_.rollbacks.end(), own.begin(), own.end());
  for (events::rolled_back& rollback : origin_.rollbacks) rollback.reason.clear();
}

void parent_history::take_results(const std::optional<early_stop_config>& early_stop) {
  const trial_state& trial = state_.trials.at(origin_.parent_trial);
  if (state_.fork) origin_.results = state_.fork->results;
  // The fork scores the checkpoint itself, perhaps with other evalers.
  for (const auto& [job, record] : trial.jobs)
    for (const auto& [step, metrics] : record.results)
      if (step < origin_.step) origin_.results.push_back({job, step, metrics});
  std::ranges::stable_sort(origin_.results, {}, &events::eval_done::step);
  constexpr std::size_t newest_kept = 200;
  thin_out(origin_.results, newest_kept);
  if (!state_.objective) return;
  early_stopping rule{*state_.objective, early_stop.value_or(early_stop_config{})};
  if (state_.fork && state_.fork->patience_from) rule.stops_at(*state_.fork->patience_from);
  for (const score& result : trial.results)
    if (result.step < origin_.step) rule.stops_at(result);
  origin_.patience_from = rule.best();
}

}  // namespace troupe
