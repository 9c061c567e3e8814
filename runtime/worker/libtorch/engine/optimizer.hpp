#pragma once

#include <troupe/task.hpp>

#include "runtime/worker/libtorch/engine/update_kernels.hpp"

namespace troupe {

/// Sorts a model's parameters into groups, and updates each by its own rule.
class optimizer {
public:
  /// Throws `input_error` if a pattern matches nothing, or a tensor is in two groups.
  optimizer(const optimizer_config& config, const named_tensors& parameters);

  /// The gradients that the last backward passes left, made dense and laid out as their weights are.
  tensor_list gradients();

  /// Penalties, clipping, noise, the update; then the gradients are dropped. Noise comes from the default generator.
  void step(double rate);
  void drop_gradients();

  /// The parameters that are trained, in an order that every replica shares.
  tensor_list weights() const;

  bool adds_noise() const;
  bool trains_anything() const;

  /// As a checkpoint names it. `load_tensors` can write straight into these.
  named_tensors state() const;

  /// For each group, its tensors. The rest are under "".
  const std::map<std::string, std::vector<std::string>>& members() const { return members_; }

private:
  struct weight {
    std::string name;
    at::Tensor value;
    tensor_list state;
    at::Tensor updates;  // On the host. A weight with no gradient is left alone, so these may differ.
  };

  struct group {
    update_rule rule;
    std::unique_ptr<update_kernel> kernel;
    std::vector<weight> weights;
  };

  void clip();
  static void update(group& members, double rate);

  std::vector<group> groups_;
  std::map<std::string, std::vector<std::string>> members_;
};

}  // namespace troupe
