#include "runtime/coordinator/batch/job_record.hpp"

#include <mutex>

#include "runtime/core/base/clock.hpp"

namespace troupe {
namespace {

/// A dashboard asks several times a second, which a cluster's controller would not thank it for.
std::optional<std::vector<slurm::job>> recent_jobs_named(const std::string& name) {
  using namespace std::chrono_literals;
  static std::mutex mutex;
  static std::map<std::string, std::pair<instant, std::optional<std::vector<slurm::job>>>> answers;
  const std::scoped_lock lock{mutex};
  const instant now = std::chrono::steady_clock::now();
  std::erase_if(answers, [&](const auto& answer) { return now - answer.second.first > 10s; });
  if (!answers.contains(name)) answers[name] = {now, slurm::jobs_named(name)};
  return answers.at(name).second;
}

}  // namespace

std::optional<active_job> active_job::of(const path& run, bool may_be_stale) {
  const std::optional<queued_job> queued = batch_record<queued_job>(run);
  if (!queued) return std::nullopt;
  const std::optional<job_progress> progress = batch_record<job_progress>(run);
  if (progress && progress->exit_status) return std::nullopt;
  const auto jobs = may_be_stale ? recent_jobs_named(queued->name) : slurm::jobs_named(queued->name);
  if (!jobs && !may_be_stale)
    throw std::runtime_error{"Slurm does not say what has become of job " + queued->id +
                             "\n  fix: try again once `squeue` works"};
  for (const slurm::job& job :
       jobs.value_or(std::vector<slurm::job>{{queued->id, true, false, "Slurm does not answer"}}))
    if (job.id == queued->id) return active_job{job, progress.has_value()};
  return std::nullopt;
}

void refuse_if_with_job(const path& run) {
  const std::optional<queued_job> queued = batch_record<queued_job>(run);
  const char* own = std::getenv("SLURM_JOB_ID");
  if (!queued || (own != nullptr && queued->id == own)) return;
  if (const auto job = active_job::of(run))
    throw input_error{run.string(), "this run is already with " + job->text(),
                      "wait for it, end it with `troupe stop`, or choose another --dir"};
}

std::string active_job::text() const {
  return "Slurm job " + job.id + (job.waits ? ", which waits: " + job.reason : "");
}

}  // namespace troupe
