#pragma once

#include "runtime/worker/data/batch_order.hpp"
#include "runtime/worker/libtorch/engine/gpu_memory.hpp"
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
  std::vector<step_outcome> take_outcomes(bool wait) override;
  void capture(snapshot& into) override;
  void restore(const checkpoint_reader& from) override;
  void follow(const std::function<void(step_number)>& on_step) override;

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
  void share_state();
  void update(const step_plan& plan);
  at::Tensor scaler_state() const;
  void set_scaler_state(const at::Tensor& state);
  named_tensors optimizer_state(const at::Tensor& scaler) const;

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
  optimizer optimizer_;
  std::optional<loss_scaler> scaler_;
  callback_context context_;
  snapshot_copier copier_;
  std::optional<replica_group> replicas_;
  bool state_shared_ = false;
  std::vector<step_outcome> outcomes_;
  std::vector<pending_outcome> pending_;
};

}  // namespace troupe
