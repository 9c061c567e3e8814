// Slurm's commands. Those that change something throw `std::runtime_error` with what Slurm has said.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace troupe::slurm {

struct job {
  std::string id;
  bool waits = false;
  bool is_ending = false;  // It has been cancelled or requeued, or has reached its limit.
  std::string reason;      // Why it waits.
};

/// This user's or anyone's jobs of that name that have not ended. None if Slurm does not answer.
std::optional<std::vector<job>> jobs_named(const std::string& name);

/// Returns the job's id. Throws `input_error`.
std::string submit(const std::vector<std::string>& options, const std::string& script);
void requeue(const std::string& id);
void cancel(const std::string& id);
/// Only to its batch script.
void signal(const std::string& id, const std::string& name);

}  // namespace troupe::slurm
