// What a run's batch job decides.
#pragma once

#include <set>

#include "runtime/coordinator/batch/slurm.hpp"

namespace troupe {

enum class command_end { finished, failed, interrupted, killed, store_is_behind };

enum class job_next { ends, is_requeued, is_cancelled, is_left_to_slurm };

/// `idle_starts` are those in a row, with this one, that have brought the run no further.
job_next after_command(command_end end, bool was_asked_to_stop, bool is_slurms_to_end, int idle_starts);

struct slot_orders {
  int more = 0;
  std::vector<std::string> give_back;
};

/// For a sweep whose first slots are in the coordinator's own job. `busy` are the ids of the others that have work.
slot_orders steer_slot_jobs(int most_jobs, int trials_a_job, int trials_left, const std::vector<slurm::job>& others,
                            const std::set<std::string>& busy);

}  // namespace troupe
