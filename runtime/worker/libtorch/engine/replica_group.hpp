#pragma once

#include <troupe/task.hpp>

#include "runtime/worker/libtorch/engine/update_kernels.hpp"
#include "runtime/worker/libtorch/rules/step_planner.hpp"

namespace troupe {

/// The replicas of one trainer, over c10d: Gloo for tensors on the host, NCCL for those on GPUs. Every replica makes
/// the same calls in the same order. They throw `link_error` if another replica is gone.
class replica_group {
public:
  struct order {
    step_plan plan;
    bool with_state = false;  // Rank 0's whole state follows.
  };

  struct totals {
    double loss = 0;
    double weight = 0;
    tensor_list with_gradients;  // The weights for which any replica has a gradient.
  };

  /// Returns once all the replicas have met.
  replica_group(const job_setup& setup, at::Device device);
  replica_group(const replica_group&) = delete;
  replica_group& operator=(const replica_group&) = delete;
  ~replica_group();

  void announce(const order& next);
  order hear();

  /// From rank 0.
  void broadcast(const named_tensors& tensors);

  totals add_up(double loss, double weight, const tensor_list& weights);
  /// Leaves on each weight the sum over the replicas of its gradient times that replica's `factor`.
  void sum_gradients(const tensor_list& weights, double factor);

private:
  class backends;
  std::unique_ptr<backends> backends_;
};

}  // namespace troupe
