#include "runtime/views/dashboard/run_history.hpp"

#include <fmt/format.h>

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/voiding.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_in_lane = 2000;  // A screen can tell no more apart.
constexpr std::size_t most_metrics = 64;

void add_values(trial_history& trial, const job_id& job, step_number step, const metric_map& metrics) {
  for (const auto& [metric, value] : metrics)
    if (trial.charts.contains(metric) || trial.charts.size() < most_metrics) trial.charts[metric][job].add(step, value);
}

void rewind(trial_history& trial, const voiding& voided) {
  for (auto& [metric, curves] : trial.charts)
    for (auto& [job, values] : curves)
      if (voided.covers(job)) values.rewind(voided.after_step);
}

void end_lanes(trial_history& trial, double time) {
  for (auto& [job, lane] : trial.lanes) lane.end(time);
}

void apply_to_trial(const event& fact, trial_history& trial) {
  const job_id& trainer = trainer_job;
  if (const auto voided = voided_by(fact)) rewind(trial, *voided);
  const double time = fact.time;
  const auto add_result = [&](const auto& e) {
    add_values(trial, e.job, e.step, e.metrics);
    trial.lanes[e.job].end(time);
  };
  std::visit(
      overloaded{
          [&](const events::progress& e) {
            trial.charts["loss"][trainer].add(e.step, e.loss);
            trial.charts["learning rate"][trainer].add(e.step, e.learning_rate);
            add_values(trial, trainer, e.step, e.metrics);
            if (e.step == e.last_step) trial.lanes[trainer].end(time);
          },
          [&](const events::job_started& e) {
            if (e.attempt > 1 && e.rank == 0)
              trial.lanes[e.job].note(time, "start",
                                      fmt::format("attempt {} starts from step {} on {}", e.attempt, e.step, e.node));
          },
          [&](const events::job_status& e) {
            if (e.state == job_state::ready) return trial.lanes[e.job].end(time);
            const char* kind = is_waiting(e.state) ? "waiting" : "loading";
            trial.lanes[e.job].begin(
                time, e.state == job_state::training || e.state == job_state::finishing ? "working" : kind, e.text);
          },
          [&](const events::eval_started& e) {
            trial.lanes[e.job].begin(time, "working", fmt::format("step {}", e.step));
          },
          [&](const events::eval_done& e) { add_result(e); },
          [&](const events::decode_done& e) { add_result(e); },
          [&](const events::job_lost& e) {
            trial.lanes[e.job].end(time);
            trial.lanes[e.job].note(time, "lost",
                                    fmt::format("lost at step {} ({}): {}", e.step, e.action, abridged(e.reason, 400)));
          },
          [&](const events::rolled_back& e) {
            trial.lanes[trainer].note(
                time, "rollback", fmt::format("rolled back from step {} to {}: {}", e.from_step, e.to_step, e.reason));
          },
          [&](const events::replay_differs& e) {
            trial.lanes[trainer].note(
                time, "lost",
                fmt::format("the replay of step {} gave a loss of {}, and it was {}", e.step, e.now, e.was));
          },
          [&](const events::halted& e) {
            trial.lanes[trainer].end(time);
            trial.lanes[trainer].note(time, "lost", "halted: " + e.reason);
          },

          [&](const events::trial_ended&) { end_lanes(trial, time); },
          [](const auto&) {},
      },
      fact.body);
}

}  // namespace

json curve::thinned(std::size_t most) const {
  const std::size_t stride = std::max<std::size_t>(1, (points_.size() + most - 1) / most);
  json steps = json::array();
  json values = json::array();
  for (std::size_t first = 0; first < points_.size(); first += stride) {
    const std::size_t end = std::min(first + stride, points_.size());
    double sum = 0;
    for (std::size_t index = first; index < end; ++index) sum += points_[index].value;
    steps.push_back(points_[end - 1].step);
    values.push_back(std::isfinite(sum) ? json(sum / static_cast<double>(end - first)) : json{});
  }
  return json::array({std::move(steps), std::move(values)});
}

void job_lane::begin(double time, std::string kind, std::string text) {
  end(time);
  spans.push_back({time, time, std::move(kind), std::move(text)});
  open = true;
  if (spans.size() > most_in_lane) spans.pop_front();
}

void job_lane::end(double time) {
  if (open) spans.back().end = time;
  open = false;
}

void job_lane::note(double time, std::string kind, std::string text) {
  marks.push_back({time, std::move(kind), std::move(text)});
  if (marks.size() > most_in_lane) marks.pop_front();
}

void run_history::apply(const event& fact) {
  const bool starts = fact.as<events::run_started>() != nullptr;
  if (starts || fact.as<events::run_ended>() != nullptr) {
    // What was going on when a coordinator was killed ended with its last event.
    for (auto& [id, trial] : trials) {
      if (starts && !overview.state.ended && !overview.state.trials.at(id).ended)
        trial.lanes[trainer_job].note(last_time, "lost", "the coordinator was killed");
      end_lanes(trial, last_time);
    }
    for (auto& [name, node] : nodes) node.state = "left";
  }
  overview.apply(fact);
  last_time = fact.time;
  if (const auto* joined = fact.as<events::node_joined>()) nodes[joined->node] = {*joined, "connected"};
  if (const auto* lost = fact.as<events::node_lost>()) nodes[lost->node].state = "lost: " + lost->reason;
  if (fact.trial) apply_to_trial(fact, trials[*fact.trial]);
}

}  // namespace troupe
