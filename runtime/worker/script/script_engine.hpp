#pragma once

#include "runtime/worker/script/script_training.hpp"

namespace troupe {

/// Runs the user's own script, in the user's own Python. It links no LibTorch.
class script_engine final : public engine {
public:
  script_engine(descriptor fork_requests, descriptor lifeline)
      : host_{.forks = {std::move(fork_requests), std::move(lifeline)}} {}

  task_inspected inspect(const trial_config& config, const inspection_terms& terms) override;
  std::unique_ptr<training_model> make_training_model(const job_setup& setup, bool fresh) override;
  std::unique_ptr<scoring_model> make_scoring_model(const job_setup& setup) override;
  bool isolates_tasks() const override { return true; }
  void agree_on_held(job_setup& setup) override;
  std::vector<process_stack> stacks(const script_context& code, duration patience) const override {
    return stacks_of(host_.forks.job, code, patience);
  }
  child_vitals child() const override;
  std::vector<pid_t> processes() const override { return host_.forks.processes(); }

private:
  std::shared_ptr<script_process> start(const job_setup& setup, bool fresh);

  script_host host_;
  std::shared_ptr<script_process> inspected_;  // It waits at its loop, and may go on as the trainer.
};

}  // namespace troupe
