// PyTorch's optimizers, on its fused kernels where there are any and on its foreach kernels otherwise.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/core/config/optimizer_config.hpp"

namespace troupe {

using tensor_list = std::vector<at::Tensor>;

/// Tensors of one type that have all had the same number of updates.
struct update_operands {
  tensor_list weights;
  tensor_list gradients;           // An update may overwrite them.
  std::vector<tensor_list> state;  // In the order of `state_names`.
  std::int64_t step = 0;           // This update's number, from 1.
};

class update_kernel {
public:
  virtual ~update_kernel() = default;

  /// PyTorch's names for the tensors that it keeps for each weight.
  virtual std::vector<std::string> state_names() const = 0;
  virtual double initial_state() const { return 0; }
  virtual void update(update_operands& operands, double rate) const = 0;
};

std::unique_ptr<update_kernel> make_update_kernel(const update_rule& rule);

}  // namespace troupe
