#include "runtime/coordinator/trial/trial_artifacts.hpp"

#include "runtime/coordinator/policy/retention.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr int most_repairs = 3;

}  // namespace

trial_artifacts::trial_artifacts(trial_ledger& ledger, const trial_verdict& verdict)
    : ledger_{ledger}, verdict_{verdict} {
  const trial_plan& plan = ledger_.plan();
  commit& files = ledger_.files();
  files.directories = {layout::checkpoints(plan.id), layout::logs(plan.id)};
  files.files = {{layout::trial_config(plan.id), plan.stored_config_text}};
  // A script may well print its arguments.
  if (plan.has_secrets)
    for (const job_id& job : plan.config.jobs()) files.private_files.push_back(layout::log(plan.id, job));
  for (const auto& [job, config] : plan.config.scorers)
    if (job.decodes()) files.directories.push_back(layout::decodes(plan.id, job));
}

void trial_artifacts::on(const export_done& done) {
  ensure(exporting(), "an export is done only once it was ordered");
  const auto [name, step] = *exporting_;
  exporting_.reset();
  ledger_.record(events::exported{name, step, layout::export_folder(ledger_.plan().id, name), done.fingerprint});
}

void trial_artifacts::on(const export_failed& failure) {
  ensure(exporting(), "an export fails only once it was ordered");
  const step_number step = exporting_->step;
  exporting_.reset();
  if (failure.kind == failure_kind::damaged_checkpoint) {
    on_damage(step, failure.text);
  } else {
    ledger_.abort(failure.text);
  }
}

void trial_artifacts::on_damage(step_number step, const std::string& reason) {
  if (!state().is_whole(step)) return;
  ledger_.record(events::checkpoint_damaged{step, reason});
  times_damaged_[step] += 1;
  if (times_damaged_[step] > most_repairs)
    ledger_.abort(reason + "; it is damaged each time it is saved, so check the disk");
}

export_needs trial_artifacts::exports() const {
  return exports_needed(state(), ledger_.config(), verdict_.judged_through(),
                        verdict_.is_complete() ? std::optional{ledger_.end_step()} : std::nullopt);
}

void trial_artifacts::steer_exports() {
  if (exporting_) return;
  const trial_plan& plan = ledger_.plan();
  const export_needs needs = exports();
  const auto ready = [this](const wanted_export& wanted) { return state().is_whole(wanted.step); };
  if (needs.missing.empty()) {
    for (const std::string& name : needs.surplus) remove_export(name);
  } else if (const auto next = std::ranges::find_if(needs.missing, ready); next != needs.missing.end()) {
    exporting_ = *next;
    ledger_.send(
        export_checkpoint{plan.id, next->name, state().checkpoint(next->step), plan.exported_task, plan.code_files});
  }
}

std::set<step_number> trial_artifacts::needed_checkpoints() const {
  std::set<step_number> needed;
  for (const auto& [job, scorer] : ledger_.config().scorers) {
    // Jobs that this invocation leaves out count too, and a leased checkpoint is owed until its result is in.
    const std::vector<step_number> owed = state().owed(job);
    needed.insert(owed.begin(), owed.end());
  }
  for (const wanted_export& wanted : exports().missing) needed.insert(wanted.step);
  if (const auto best = state().best(); best && ledger_.has_code_to_finish()) needed.insert(best->step);
  // A restart passes through these, for what the script does between its loops.
  for (const events::phase_began& next : state().phases)
    needed.insert({next.step, next.best.value_or(score{next.step}).step});
  if (exporting_) needed.insert(exporting_->step);
  return needed;
}

std::optional<step_number> trial_artifacts::checkpoint_to_repair() const {
  if (std::ranges::none_of(state().checkpoints, [](const auto& saved) { return saved.second.damaged; })) return {};
  for (const step_number step : needed_checkpoints())
    if (state().checkpoints.contains(step) && !state().is_whole(step) && state().newest_whole(step)) return step;
  return std::nullopt;
}

void trial_artifacts::remove_expired(bool may_continue, std::optional<step_number> in_use) {
  retention_rule rule{ledger_.config().checkpoint.keep, verdict_.judged_through(), needed_checkpoints(), may_continue};
  if (in_use) rule.needed.insert(*in_use);
  // A continued run judges this one again, and may stop at it.
  if (may_continue && !state().results.empty()) rule.needed.insert(state().results.back().step);
  if (may_continue && ledger_.config().recovery.reaches_back())
    spare_for_rollback(rule, state(), ledger_.config(), ledger_.rollbacks().floor());
  for (const step_number step : expired_checkpoints(state(), rule)) remove_checkpoint(state().checkpoint(step));
}

void trial_artifacts::remove_checkpoint(const checkpoint_ref& checkpoint) {
  ledger_.record(events::checkpoint_removed{checkpoint.step});
  remove_unused_files(checkpoint);
}

void trial_artifacts::remove_unused_files(const checkpoint_ref& checkpoint) {
  if (checkpoint.files.empty()) return;
  const std::set<std::string_view> used = state().files_in_use();
  for (const checkpoint_file& file : checkpoint.files)
    if (!used.contains(file.name))
      ledger_.files().removals.push_back(layout::checkpoint_file(ledger_.plan().id, file.name));
}

std::vector<checkpoint_ref> trial_artifacts::void_after(step_number last) {
  std::vector<checkpoint_ref> voided;
  for (const auto& [step, record] : state().checkpoints) {
    if (step <= last) continue;
    voided.push_back(state().checkpoint(step));
    for (const auto& [job, metrics] : record.results)
      if (job.decodes()) ledger_.files().removals.push_back(layout::decode(ledger_.plan().id, job, step));
  }
  return voided;
}

void trial_artifacts::remove_exports_after(step_number last) {
  for (const auto& [name, step] : std::map{state().exports})
    if (step > last) remove_export(name);
}

void trial_artifacts::remove_exports_of_phase() {
  for (const char* name : {layout::best_export, layout::final_export})
    if (state().exports.contains(name)) remove_export(name);
}

void trial_artifacts::copy_from_parent() {
  const trial_plan& plan = ledger_.plan();
  for (const checkpoint_file& file : plan.fork->files)
    ledger_.files().copies.push_back({path{layout::fork} / file.name, layout::checkpoint_file(plan.id, file.name)});
  ledger_.record(events::checkpoint_saved{plan.fork->step, checkpoint_kind::scheduled,
                                          layout::checkpoint(plan.id, plan.fork->step), 0, plan.fork->files});
}

/// An earlier end's `final` is out of date, but with the checkpoints lost it may be the only copy of those weights.
void trial_artifacts::remove_outdated_final() {
  const auto final = state().exports.find(layout::final_export);
  if (!verdict_.is_complete() && final != state().exports.end() && state().newest_whole() >= final->second)
    remove_export(layout::final_export);
}

void trial_artifacts::remove_export(const std::string& name) {
  ledger_.record(events::export_removed{name});
  ledger_.files().export_removals.push_back(layout::export_folder(ledger_.plan().id, name));
}

}  // namespace troupe
