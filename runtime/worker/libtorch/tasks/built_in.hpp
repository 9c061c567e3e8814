#pragma once

#include <troupe/task.hpp>

#include "runtime/core/config/task_config.hpp"
#include "runtime/worker/data/schema.hpp"

namespace troupe {

/// The classifier and the regressor: an MLP or a convnet, with one output layer for each head.
std::unique_ptr<task> make_feed_forward(const task_config& config, const task_schema& schema);

std::unique_ptr<task> make_seq2seq(const task_config& config, const head_schema& schema);

struct affine {
  at::Tensor weight;
  at::Tensor bias;
};

/// What the built-in tasks share. Their tensors have the names, shapes and first values that PyTorch's layers give.
class built_in_task : public task {
public:
  named_tensors parameters() override { return parameters_; }
  void set_training(bool training) override { training_ = training; }
  bool has_callbacks() const override { return false; }

protected:
  explicit built_in_task(double dropout) : dropout_{dropout} {}

  at::Tensor add_parameter(const std::string& name, at::Tensor values);
  at::Tensor add_uniform(const std::string& name, at::IntArrayRef sizes, std::int64_t fan_in);
  /// A linear layer, or with four sizes a convolution.
  affine add_affine(const std::string& name, at::IntArrayRef sizes);

  at::Tensor dropped(const at::Tensor& activations) const;

private:
  named_tensors parameters_;
  double dropout_;
  bool training_ = true;
};

}  // namespace troupe
