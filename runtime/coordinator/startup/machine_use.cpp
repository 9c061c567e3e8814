#include "runtime/coordinator/startup/machine_use.hpp"

#include <fmt/ranges.h>

#include "runtime/coordinator/scheduling/worker_roster.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

int trials_at_once(const run_plan& plan) {
  return std::clamp(plan.slots / plan.config.first().train.slots(), 1, plan.config.trials());
}

/// By their place in the list.
std::vector<std::size_t> gpus_for_job(worker_roster& roster, const hire_worker& request, std::size_t count) {
  std::vector<std::size_t> gpus;
  for (const worker_roster::assignment& given : roster.assign(request)) {
    gpus.push_back(static_cast<std::size_t>(given.place.slot) % count);
    for (const int slot : given.place.more_slots) gpus.push_back(static_cast<std::size_t>(slot) % count);
  }
  if (request.device == "cpu") return {};
  return request.device.starts_with("cuda:") ? std::vector{std::stoul(request.device.substr(5))} : gpus;
}

}  // namespace

std::string gpu_use(const run_plan& plan, const std::vector<std::string>& gpus) {
  if (gpus.empty() || plan.listens) return "";
  worker_roster roster{plan.slots, false};
  trial_plan trial = plan.trial(0);
  std::map<job_id, std::set<std::size_t>> by_job;
  for (trial_id id = 0; id < trials_at_once(plan); ++id)
    for (const job_id& job : trial.config.jobs())
      if (job.trains() || !trial.config.scorers.at(job).in_trainer)
        for (const std::size_t gpu : gpus_for_job(roster, trial.hiring({id, job, 1}), gpus.size()))
          by_job[job].insert(gpu);
  if (by_job.empty()) return "";

  // A UUID would tell the user less than its place, which `nvidia-smi` shows too.
  const auto name = [&](std::size_t gpu) {
    return gpu < gpus.size() && !gpus[gpu].starts_with("GPU-") ? gpus[gpu] : std::to_string(gpu);
  };
  std::set<std::size_t> idle;
  for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) idle.insert(gpu);
  std::vector<std::string> parts;
  for (const auto& [job, own] : by_job) {
    parts.push_back(fmt::format("{} on {}", job, fmt::join(own | std::views::transform(name), ", ")));
    for (const std::size_t gpu : own) idle.erase(gpu);
  }
  if (!idle.empty())
    parts.push_back(fmt::format("idle: {} (train.replicas and train.gpus use more)",
                                fmt::join(idle | std::views::transform(name), ", ")));
  return "GPUs: " + joined(parts, "; ");
}

std::optional<std::string> snapshots_too_large(const run_plan& plan, std::int64_t memory_bytes) {
  const std::optional<script_facts>& script = plan.inspected(plan.config.first()).script;
  if (!script || plan.listens) return std::nullopt;
  const std::int64_t followers = plan.config.first().train.replicas - 1;
  const std::int64_t needed = trials_at_once(plan) * (script->snapshot_bytes + (followers * script->follower_bytes));
  if (needed <= memory_bytes) return std::nullopt;
  return fmt::format(
      "checkpoints are written from a copy in the host's memory, which will take about {} once the optimizers have "
      "their state, and there is {}\n  fix: ask for more memory (docker --memory, sbatch --mem), or {}",
      byte_count(needed), byte_count(memory_bytes),
      trials_at_once(plan) > 1 ? "lower --slots" : "shard the model over more machines");
}

}  // namespace troupe
