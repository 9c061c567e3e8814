#include "tests/support/run_audit.hpp"

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe::testing {
namespace {

class trial_audit {
public:
  trial_audit(memory_file_system& disk, trial_id id, audit& report, const std::set<std::string>& damaged)
      : id_{id},
        damaged_{damaged},
        config_{parse_trial_config(disk.contents(path{run_directory} / layout::trial_config(id)))},
        report_{report} {}

  void see(const event& fact) {
    if (const auto* e = fact.as<events::checkpoint_saved>()) {
      on_disk_[e->step] = e->files;
      if (e->kind == checkpoint_kind::scheduled && e->step > 0) scheduled_.insert(e->step);
    }
    if (const auto* e = fact.as<events::checkpoint_removed>()) {
      on_disk_.erase(e->step);
      expect(!best_ || best_->step != e->step || was_damaged(e->step), "the best checkpoint was removed");
    }
    if (const auto* e = fact.as<events::eval_done>()) add_result(e->job, e->step, e->metrics.at("loss"));
    if (const auto* e = fact.as<events::decode_done>()) add_result(e->job, e->step, e->metrics.at("loss"));
    if (const auto* e = fact.as<events::checkpoint_skipped>()) skipped_[e->job].insert(e->step);
    if (const auto* e = fact.as<events::rolled_back>()) {
      rollbacks_.push_back(*e);
      if (e->voids) void_after(e->to_step);
    }
    if (const auto* e = fact.as<events::discarded>()) discard(e->after_step);
    if (const auto* e = fact.as<events::job_started>(); e != nullptr && e->rank == 0) {
      expect(e->attempt > attempts_[e->job], "an attempt was reused");
      attempts_[e->job] = e->attempt;
    }
    if (fact.as<events::trial_reopened>() != nullptr) ended_.reset();
    if (const auto* e = fact.as<events::trial_ended>()) {
      expect(!ended_, "it ended twice");
      ended_ = *e;
    }
    if (const auto* e = fact.as<events::checkpoint_damaged>())
      expect(was_damaged(e->step), "a journalled checkpoint was not whole");
    expect(std::ranges::count(rollbacks_, false, &events::rolled_back::widens) <= config_.recovery.max_trials,
           "it had more rollbacks than max_trials");
  }

  void finish(memory_file_system& disk) {
    if (!ended_) return expect(false, "it did not end");
    for (const auto& [job, scorer] : config_.scorers) {
      for (const step_number step : scheduled_)
        expect(results_[job].contains(step) != skipped_[job].contains(step),
               fmt::format("{} has not one result for step {}", job, step));
      expect(scorer.skips() || skipped_[job].empty(), job.text() + " skipped a checkpoint");
      expect(scheduled_.empty() || results_[job].contains(*scheduled_.rbegin()),
             job.text() + " has no result for the last step");
      if (!scorer.skips())
        for (const auto& [step, value] : results_[job]) note(fmt::format("{} {} {}", job, step, value));
    }
    std::set<std::string> names;
    for (const auto& [step, files] : on_disk_)
      for (const checkpoint_file& file : files) names.insert(file.name);
    expect(std::vector(names.begin(), names.end()) == disk.list(path{run_directory} / layout::checkpoints(id_)),
           "the checkpoints on disk are not the journal's");
    expect(ended_->best == best_, "it ended with another best than its results give");
    note(fmt::format("{} at {}, best {}", name_of(ended_->outcome), ended_->step, best_ ? best_->step : -1));
    for (const events::rolled_back& e : rollbacks_)
      note(fmt::format("rollback {} {} {} {}", e.from_step, e.to_step, e.next_batch, e.rate_scale));
  }

private:
  void add_result(const job_id& job, step_number step, double value) {
    expect(results_[job].empty() || results_[job].rbegin()->first < step,
           job.text() + " gave a result twice or out of order");
    results_[job][step] = value;
    if (job == config_.objective.value().job && (!best_ || value < best_->value)) best_ = {step, value};
  }

  bool was_damaged(step_number step) const { return damaged_.contains(layout::checkpoint(id_, step)); }

  void discard(step_number last) {
    void_after(last);
    std::erase_if(rollbacks_, [&](const events::rolled_back& e) { return e.to_step >= last; });
  }

  void void_after(step_number last) {
    scheduled_.erase(scheduled_.upper_bound(last), scheduled_.end());
    on_disk_.erase(on_disk_.upper_bound(last), on_disk_.end());
    for (auto& [job, results] : results_) results.erase(results.upper_bound(last), results.end());
    for (auto& [job, skipped] : skipped_) skipped.erase(skipped.lower_bound(last), skipped.end());
    best_.reset();
    for (const auto& [step, value] : results_[config_.objective.value().job])
      if (!best_ || value < best_->value) best_ = {step, value};
  }

  void expect(bool holds, const std::string& fault) const {
    if (!holds) report_.faults.push_back(fmt::format("trial {}: {}", id_, fault));
  }
  void note(const std::string& line) const { report_.digest.push_back(fmt::format("trial {}: {}", id_, line)); }

  trial_id id_;
  const std::set<std::string>& damaged_;
  trial_config config_;
  audit& report_;
  std::map<step_number, std::vector<checkpoint_file>> on_disk_;
  std::set<step_number> scheduled_;
  std::map<job_id, std::map<step_number, double>> results_;
  std::map<job_id, std::set<step_number>> skipped_;
  std::map<job_id, int> attempts_;
  std::vector<events::rolled_back> rollbacks_;
  std::optional<score> best_;
  std::optional<events::trial_ended> ended_;
};

}  // namespace

run_digest differences(run_digest one, run_digest other) {
  std::ranges::sort(one);
  std::ranges::sort(other);
  run_digest lines;
  std::ranges::set_symmetric_difference(one, other, std::back_inserter(lines));
  return lines;
}

audit audit_run(memory_file_system& disk, const std::set<std::string>& damaged) {
  audit report;
  std::map<trial_id, trial_audit> trials;
  std::string end = "the run did not end";
  read_journal(disk, path{run_directory} / layout::journal, [&](const event& fact) {
    if (fact.trial) trials.try_emplace(*fact.trial, disk, *fact.trial, report, damaged).first->second.see(fact);
    if (const auto* e = fact.as<events::run_ended>())
      end = fmt::format("run {}, won by {}", name_of(e->outcome), e->best_trial.value_or(-1));
  });
  for (auto& [id, trial] : trials) trial.finish(disk);
  report.digest.push_back(end);
  for (const std::string& name : disk.all_files()) {
    if (name.find(".partial") != std::string::npos) report.faults.push_back(name + " was left lying");
    // What a skipping job decodes depends on its pace.
    if (!name.ends_with(layout::journal) && name.find("decodes/skipping") == std::string::npos)
      report.digest.push_back(name + " " + checksum_of(disk.contents(name)));
  }
  return report;
}

}  // namespace troupe::testing
