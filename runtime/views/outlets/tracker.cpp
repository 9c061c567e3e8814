#include "runtime/views/outlets/tracker.hpp"

#include "runtime/coordinator/store/run_imager.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/journal/inheritance.hpp"
#include "runtime/views/many_runs/run_settings.hpp"
#include "runtime/views/outlets/cursor_file.hpp"

namespace troupe {
namespace {

constexpr double tracker_patience_secs = 120;

std::string ending_of(const trial_state& trial, bool is_last) {
  if (!trial.ended) return is_last ? "stopped" : "";
  const trial_outcome outcome = trial.ended->outcome;
  return outcome == trial_outcome::failed || outcome == trial_outcome::diverged ? "failed" : "finished";
}

}  // namespace

tracker::tracker(std::string kind, std::string place, const python_choice& python, const path& directory)
    : kind_{std::move(kind)},
      place_{std::move(place)},
      helper_{python},
      run_{.directory = std::filesystem::absolute(directory)},
      closed_at_{load_cursors<std::int64_t>(directory, kind_ + ".json")} {
  try {
    helper_.ask(frames::track{kind_, place_}, tracker_patience_secs);
  } catch (const outlet_error& error) {
    throw input_error{fmt::format("track.{}: {}", kind_, error.what())};
  }
}

void tracker::apply(const event& fact) {
  run_.apply(fact);
  if (!fact.trial) return;
  tracked_trial& trial = trials_[*fact.trial];
  with_inherited(fact, run_.state.fork, [&](const event& drawn) { trial.curves.apply(drawn); });
  if (fact.as<events::trial_ended>() != nullptr)
    trial.has_gone_bad = ending_of(run_.state.trials.at(*fact.trial), false) == "failed";
  if (fact.as<events::trial_reopened>() != nullptr && std::exchange(trial.has_gone_bad, false)) ++trial.retries;
  if (fact.as<events::trial_started>() != nullptr || fact.as<events::trial_reopened>() != nullptr ||
      fact.as<events::trial_ended>() != nullptr)
    trial.changed_at = fact.seq;
}

std::optional<double> tracker::catch_up(bool is_last) {
  const path journal = run_.directory / layout::journal;
  if (run_id_.empty()) run_id_ = checksum_of(journal_identity(real_file_system(), journal) + place_);
  end_ = read_journal(real_file_system(), journal, [this](const event& fact) { apply(fact); }, end_);
  bool has_more = false;
  for (auto& [id, trial] : trials_) has_more = send(id, trial, is_last) || has_more;
  return has_more ? std::optional{0.0} : std::nullopt;
}

bool tracker::send(trial_id id, tracked_trial& trial, bool is_last) {
  constexpr std::size_t most_values = 20'000;
  constexpr step_number all = std::numeric_limits<step_number>::max();
  const trial_state& state = run_.state.trials.at(id);
  const std::string name = fmt::format("{}-{}-{}", run_id_, id, trial.retries);
  if (!state.started) return false;
  if (state.ended && closed_at_.contains(name) && closed_at_.at(name) == trial.changed_at) {
    trial.curves = {};
    return false;
  }
  const events::forked* fork = run_.state.fork ? &*run_.state.fork : nullptr;
  const step_number through =
      state.ended ? all : settled_through(state, stored_trial_config(real_file_system(), run_.directory, id), fork);
  frames::track request{.tracker = kind_, .place = place_, .id = name, .rows = trial.curves.rows(through, most_values)};
  const step_number last = request.rows.empty() ? through : request.rows.back().step;
  const bool has_more = last != through && request.rows.size() < trial.curves.rows(through, 2 * most_values + 1).size();
  request.ending = has_more ? "" : ending_of(state, is_last);
  // A trial that an earlier command has left is passed over until it goes on.
  const bool is_due = trial.is_open ? !request.ending.empty() : state.ended || !run_.activity.at(id).statuses.empty();
  if (request.rows.empty() && !is_due) return false;
  request.group = run_.directory.filename();
  request.name = run_.state.sweep ? fmt::format("{}-trial-{}", request.group, id) : request.group;
  if (trial.retries > 0) request.name += fmt::format("-retry-{}", trial.retries);
  request.folder = run_.directory / layout::trial(id) / kind_;
  request.params = settings_of(run_, id);
  helper_.ask(request, tracker_patience_secs);
  if (!request.rows.empty()) trial.curves.sent(last);
  trial.is_open = request.ending.empty();
  if (state.ended && !has_more) {
    closed_at_[name] = trial.changed_at;
    save_cursors(run_.directory, kind_ + ".json", closed_at_);
  }
  return has_more;
}

}  // namespace troupe
