#pragma once

#include "runtime/core/config/run_length.hpp"
#include "runtime/worker/libtorch/rules/learning_rate.hpp"
#include "runtime/worker/loops/engine.hpp"

namespace troupe {

struct step_plan {
  step_number step = 0;  // The one being made.
  std::int64_t epoch = 0;
  batch_number first_batch = 0;
  std::int64_t batches = 0;
  double learning_rate = 0;

  step_outcome outcome(double loss, double weight, bool gradients_finite) const {
    return {step, first_batch + batches, epoch, learning_rate, loss, weight, gradients_finite};
  }
};

/// Each step's batches and rate, which follow from its number and the batches behind it.
class step_planner {
public:
  step_planner(const trial_config& config, const data_facts& data)
      : length_{config, data},
        rate_{config.torch().optimizer.learning_rate},
        schedule_{config.torch().optimizer.schedule} {}

  step_number last_step() const { return length_.last_step(); }
  bool ended() const { return step_ >= last_step(); }

  step_plan next() const {
    const std::int64_t batches = length_.batches_in_step(next_batch_);
    return {step_ + 1, length_.epoch_after(next_batch_ + batches), next_batch_, batches,
            rate_scale_ * learning_rate_after(step_, rate_, schedule_)};
  }

  stepped on_made(const step_plan& plan) {
    go_to(plan.step, plan.first_batch + plan.batches);
    return {step_, next_batch_, ended()};
  }

  void skip_to(batch_number next_batch) { next_batch_ = next_batch; }
  void scale_rates(double scale) { rate_scale_ = scale; }

  void go_to(step_number step, batch_number next_batch) {
    step_ = step;
    next_batch_ = next_batch;
  }

private:
  run_length length_;
  double rate_;
  double rate_scale_ = 1;
  schedule_config schedule_;
  step_number step_ = 0;
  batch_number next_batch_ = 0;
};

}  // namespace troupe
