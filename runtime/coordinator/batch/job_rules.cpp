#include "runtime/coordinator/batch/job_rules.hpp"

#include <algorithm>

namespace troupe {

job_next after_command(command_end end, bool was_asked_to_stop, bool is_slurms_to_end, int idle_starts) {
  constexpr int most_idle_starts = 5;
  if (end == command_end::finished || end == command_end::failed) return job_next::ends;
  if (was_asked_to_stop) return job_next::is_cancelled;
  if (is_slurms_to_end) return job_next::is_left_to_slurm;
  // A job that ends by itself within a preemption's grace time would not be requeued.
  return idle_starts < most_idle_starts ? job_next::is_requeued : job_next::ends;
}

slot_orders steer_slot_jobs(int most_jobs, int trials_a_job, int trials_left, const std::vector<slurm::job>& others,
                            const std::set<std::string>& busy) {
  const int wanted = std::max(0, std::min(most_jobs, (trials_left + trials_a_job - 1) / trials_a_job) - 1);
  std::vector<slurm::job> held = others;
  std::erase_if(held, [](const slurm::job& job) { return job.is_ending; });
  int surplus = static_cast<int>(held.size()) - wanted;
  slot_orders orders{.more = std::max(0, -surplus)};
  std::ranges::stable_partition(held, &slurm::job::waits);
  for (const slurm::job& job : held)
    if (!busy.contains(job.id) && surplus-- > 0) orders.give_back.push_back(job.id);
  return orders;
}

}  // namespace troupe
