#include "runtime/core/journal/released_events.hpp"

#include "runtime/core/base/overloaded.hpp"
#include "runtime/core/journal/inexact_replay.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

job_state released_state(const std::string& text) {
  if (text == "ready") return job_state::ready;
  if (text == "training") return job_state::training;
  if (text.starts_with("waiting for a node") || text.starts_with("waiting for nodes"))
    return job_state::waiting_for_node;
  if (text.starts_with("waiting at")) return job_state::waiting_at_rung;
  return text.starts_with("waiting") ? job_state::waiting_for_scorer : job_state::loading;
}

job_fate released_fate(const std::string& action) {
  if (action.starts_with("restarting")) return job_fate::restarted;
  if (action.starts_with("killed")) return job_fate::killed_unsaved;
  return action == "not restarted" ? job_fate::stopped : job_fate::given_up;
}

}  // namespace

void complete_released(event_body& fact) {
  if (const auto* replay = std::get_if<events::replay_differs>(&fact))
    fact = inexact_replay({.job = trainer_job}, *replay, false).finding;
  std::visit(overloaded{
                 [](events::job_status& e) {
                   if (e.state == job_state::unstated) e.state = released_state(e.text);
                 },
                 [](events::job_lost& e) {
                   if (e.fate == job_fate::unstated) e.fate = released_fate(e.action);
                 },
                 [](events::checkpoint_saved& e) {
                   if (e.files.empty()) e.files.push_back({.name = layout::checkpoint_name(e.step)});
                 },
                 [](events::run_started& e) {
                   for (const auto& [name, whole] : e.data)
                     e.data_outline.try_emplace(name, whole.substr(0, whole.find('/')));
                 },
                 [](auto&) {},
             },
             fact);
}

}  // namespace troupe
