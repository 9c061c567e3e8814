#pragma once

#include "runtime/platform/process/spinning.hpp"
#include "runtime/worker/data/batch_order.hpp"
#include "runtime/worker/libtorch/engine/gpu_memory.hpp"
#include "runtime/worker/libtorch/engine/model_state.hpp"
#include "runtime/worker/libtorch/engine/optimizer.hpp"
#include "runtime/worker/libtorch/engine/replica_group.hpp"
#include "runtime/worker/libtorch/engine/snapshot_copier.hpp"
#include "runtime/worker/libtorch/engine/trial_data.hpp"
#include "runtime/worker/libtorch/rules/loss_scaler.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

class torch_training final : public training_model {
public:
  torch_training(job_setup setup, source_cache& cache, bool fresh);

  std::optional<step_number> last_step() const override { return planner_.last_step(); }
  step_result step(step_number until) override;
  void skip_to(batch_number next_batch) override { planner_.skip_to(next_batch); }
  void scale_rates(double scale) override { planner_.scale_rates(scale); }
  std::vector<step_outcome> take_outcomes(bool wait) override;
  void capture(snapshot& into) override;
  void restore(const checkpoint_reader& from) override;
  void follow(const std::function<void(step_number)>& on_step) override;
  bool can_restore() const override { return !has_other_layers_; }

  /// What the task has changed that no checkpoint holds, as far as that can be seen.
  std::vector<std::string> changed_globals() const;

private:
  struct accumulated {
    at::Tensor loss;  // The weighted mean, still on the device.
    double weight = 0;
    double gradient_factor = 1;  // Turns the gradients as they stand into those of `loss`.
  };

  /// A step on an accelerator, whose outcome the host has not waited for.
  struct pending_outcome {
    at::Tensor loss;
    at::Tensor overflow;
    step_plan plan;
    double weight = 0;
  };

  accumulated accumulate(const step_plan& plan);
  void make_step(const step_plan& plan);
  void pool_with_replicas(accumulated& total);
  weighted_mean loss_of(const batch& examples);
  void call_back(const step_plan& plan, double loss);
  void follow_the_module();
  void catch_up(bool with_state);
  void warn_of_unshared_state(const model_state& now);
  void update(const step_plan& plan);
  model_state whole_state();
  void restore(const stored_tensors& from, const std::string& description);

  job_setup setup_;
  step_planner planner_;
  at::Device device_;
  gpu_memory_return memory_return_{device_};
  trial_data data_;
  task_schema schema_;
  std::string schema_text_;
  std::map<std::string, std::unique_ptr<batch_source>> sources_;
  batch_order order_;
  std::unique_ptr<task> task_;
  python_task* module_;  // The same, if it is a Python module.
  optimizer optimizer_;
  std::optional<loss_scaler> scaler_;
  callback_context context_;
  snapshot_copier copier_;
  crowd_meter crowd_;
  std::optional<replica_group> replicas_;
  bool state_shared_ = false;
  bool has_other_layers_ = false;
  std::optional<other_state> first_saved_;  // Kept only with replicas.
  std::vector<step_outcome> outcomes_;
  std::vector<pending_outcome> pending_;
};

}  // namespace troupe
