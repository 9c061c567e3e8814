#pragma once

#include <troupe/task.hpp>

#include "runtime/worker/libtorch/engine/stored_tensors.hpp"
#include "runtime/worker/libtorch/engine/update_kernels.hpp"

namespace troupe {

/// Sorts a model's parameters into groups, and updates each by its own rule. A frozen parameter is left alone, and has
/// no state until it first trains.
class optimizer {
public:
  /// Throws `input_error` if a pattern matches nothing, or a tensor is in two groups.
  optimizer(const optimizer_config& config, const named_tensors& parameters);

  /// The model's parameters are now these. One that is new starts without state.
  void follow(const named_tensors& parameters);

  /// The gradients that the last backward passes left, made dense and real, and laid out as their weights are.
  tensor_list gradients();

  /// Penalties, clipping, noise, the update; then the gradients are dropped. Noise comes from the default generator.
  void step(double rate);
  void drop_gradients();

  /// The parameters that may be trained, in an order that every replica shares.
  tensor_list weights() const;

  bool adds_noise() const;
  bool trains_anything() const;

  /// As a checkpoint names it.
  named_tensors state() const;
  void restore(const stored_tensors& from);

  /// For each group, its tensors that train from the start. The rest are under "".
  const std::map<std::string, std::vector<std::string>>& members() const { return members_; }

private:
  struct weight {
    std::string name;
    at::Tensor value;
    tensor_list state;
    at::Tensor updates;  // On the host. A weight with no gradient is left alone, so these may differ.

    bool started() const { return updates.defined(); }
  };

  struct group {
    update_rule rule;
    std::unique_ptr<update_kernel> kernel;
    std::vector<weight> weights;
  };

  static void start(const group& owner, weight& member);
  void clip();
  static void update(group& members, double rate);

  std::vector<optimizer_group> patterns_;
  std::vector<group> groups_;
  tensor_list held_still_;  // By a `learning_rate_multiplier` of 0.
  std::map<std::string, std::vector<std::string>> members_;
};

}  // namespace troupe
