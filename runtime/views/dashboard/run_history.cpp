#include "runtime/views/dashboard/run_history.hpp"

#include <fmt/format.h>

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

using lane_map = std::map<job_id, job_lane>;

void end_lanes(lane_map& lanes, double time) {
  for (auto& [job, lane] : lanes) lane.end(time);
}

job_lane::activity activity_in(job_state state) {
  if (state == job_state::training || state == job_state::finishing) return job_lane::activity::working;
  return is_waiting(state) ? job_lane::activity::waiting : job_lane::activity::loading;
}

/// `incident` is the one that the event belongs to, if it is of that sort.
void draw_in_lanes(const event& fact, std::int64_t incident, lane_map& lanes) {
  const job_id& trainer = trainer_job;
  const double time = fact.time;
  const auto note = [&](const job_id& job, const char* kind, std::string text) {
    lanes[job].note({time, kind, std::move(text), incident});
  };
  std::visit(
      overloaded{
          [&](const events::progress& e) {
            if (e.step == e.last_step) lanes[trainer].end(time);
          },
          [&](const events::job_started& e) {
            if (e.attempt > 1 && e.rank == 0)
              lanes[e.job].note(
                  {time, "start", fmt::format("attempt {} starts from step {} on {}", e.attempt, e.step, e.node)});
          },
          [&](const events::job_status& e) {
            if (e.state == job_state::ready) return lanes[e.job].end(time);
            lanes[e.job].begin(time, activity_in(e.state), e.text);
          },
          [&](const events::eval_started& e) {
            lanes[e.job].begin(time, job_lane::activity::working, "step " + std::to_string(e.step));
          },
          [&](const events::eval_done& e) { lanes[e.job].end(time); },
          [&](const events::decode_done& e) { lanes[e.job].end(time); },
          [&](const events::job_lost& e) {
            if (e.silent_secs > 0) lanes[e.job].hung_since(time - e.silent_secs);
            lanes[e.job].end(time);
            note(e.job, "lost", fmt::format("lost at step {} ({}): {}", e.step, e.action, gist_of(e.reason)));
          },
          [&](const events::rolled_back& e) {
            note(trainer, "rollback",
                 fmt::format("rolled back from step {} to {}: {}", e.from_step, e.to_step, e.reason));
          },
          [&](const events::not_exact& e) {
            note(e.job, "lost", fmt::format("not exact from step {}: {}", e.step, e.text));
          },
          [&](const events::checkpoint_damaged& e) {
            note(trainer, "lost", fmt::format("the checkpoint at step {} is damaged: {}", e.step, e.reason));
          },
          [&](const events::halted& e) {
            lanes[trainer].end(time);
            note(trainer, "lost", "halted: " + e.reason);
          },
          [&](const events::trial_ended&) { end_lanes(lanes, time); },
          [](const auto&) {},
      },
      fact.body);
}

}  // namespace

void run_history::apply(const event& fact) {
  const double time_before = overview.last_time;
  const std::int64_t incidents_before = overview.incidents.count();
  overview.apply(fact);
  const bool starts = fact.as<events::run_started>() != nullptr;
  if (starts || fact.as<events::run_ended>() != nullptr) {
    for (auto& [id, trial] : trials) {
      // What was going on when a coordinator was killed ended with its last event.
      end_lanes(trial.lanes, time_before);
      if (overview.incidents.count() > incidents_before && !overview.state.trials.at(id).ended)
        trial.lanes[trainer_job].note({starts ? time_before : fact.time, "lost",
                                       starts ? "the coordinator was killed" : "the run was stopped",
                                       overview.incidents.latest()});
    }
    for (auto& [name, node] : nodes) node.state = "left";
  }
  if (const auto* joined = fact.as<events::node_joined>()) nodes[joined->node] = {*joined, "connected"};
  if (const auto* lost = fact.as<events::node_lost>()) nodes[lost->node].state = "lost: " + lost->reason;
  if (!fact.trial) return;
  trial_history& trial = trials[*fact.trial];
  const double elapsed = overview.activity.at(*fact.trial).time.elapsed();
  trial.curves.apply(fact, elapsed, overview.state.fork);
  draw_in_lanes(fact, overview.incidents.latest(), trial.lanes);
}

}  // namespace troupe
