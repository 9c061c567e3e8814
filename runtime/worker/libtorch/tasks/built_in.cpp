#include "runtime/worker/libtorch/tasks/built_in.hpp"

#include <ATen/ATen.h>

namespace troupe {

at::Tensor built_in_task::add_parameter(const std::string& name, at::Tensor values) {
  values.set_requires_grad(true);
  return parameters_.emplace_back(name, std::move(values)).second;
}

at::Tensor built_in_task::add_uniform(const std::string& name, at::IntArrayRef sizes, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  at::Tensor values = at::empty(sizes).uniform_(-bound, bound);
  // Without the copy, a weight with one input channel would keep its layout, and so would all that follows it.
  if (sizes.size() == 4) values = values.to(values.options(), false, true, at::MemoryFormat::ChannelsLast);
  return add_parameter(name, values);
}

affine built_in_task::add_affine(const std::string& name, at::IntArrayRef sizes) {
  const std::int64_t fan_in = c10::multiply_integers(sizes.slice(1));
  return {add_uniform(name + ".weight", sizes, fan_in), add_uniform(name + ".bias", {sizes.front()}, fan_in)};
}

at::Tensor built_in_task::dropped(const at::Tensor& activations) const {
  return at::dropout(activations, dropout_, training_);
}

}  // namespace troupe
