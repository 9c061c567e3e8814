#pragma once

#include "cli/commands.hpp"
#include "runtime/coordinator/batch/kubernetes_job.hpp"

namespace troupe {

struct submit_arguments {
  run_request run;
  std::string target = "slurm";
  int gpus = 0;
  int nodes = 1;
  int slot_jobs = 1;
  int save_secs = 90;
  bool is_dry_run = false;
  pod_wishes pod;
  std::vector<std::string> requests;
  std::vector<std::string> others;  // For `sbatch` or `kubectl`.
};

int submit_to_slurm(const submit_arguments& arguments);
int submit_to_kubernetes(const submit_arguments& arguments);

// What a submitted job runs.
int slurm_job_command(const path& directory);
int slurm_run_command(const path& directory);
/// With `is_own_job` it is one of a sweep's slots, and otherwise one machine of the coordinator's job.
int slurm_node_command(const path& directory, bool is_own_job);
/// Writes the code into the working folder.
void unpack_in_pod(const std::string& url);

/// A batch script that becomes `troupe` with these arguments.
std::string batch_script(const std::vector<std::string>& arguments);

}  // namespace troupe
