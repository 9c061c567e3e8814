#include <ATen/ATen.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/libtorch/tasks/built_in.hpp"
#include "runtime/worker/libtorch/tasks/numeric_task.hpp"

namespace troupe {
namespace {

/// The shape of the rows that every head's data has.
shape shared_input_shape(const task_schema& schema) {
  const auto& [first_name, first] = *schema.begin();
  for (const auto& [name, head] : schema)
    if (head.input_shape != first.input_shape)
      throw input_error{config_key{"task"},
                        fmt::format("the heads share their first layer, but {} has rows of shape {} and {} of {}",
                                    first_name, shape_text(first.input_shape), name, shape_text(head.input_shape)),
                        "give every data set rows of one shape, or use a Python task"};
  return first.input_shape;
}

shape image_shape(shape row, std::size_t poolings) {
  if (row.size() == 2) row.insert(row.begin(), 1);
  if (row.size() != 3)
    throw input_error{config_key{"task.model"},
                      "a convnet needs images, and these rows have the shape " + shape_text(row),
                      "use model = \"mlp\", or rows of [height, width] or [channels, height, width]"};
  if (poolings > 30 || std::min(row[1], row[2]) >> poolings == 0)
    throw input_error{config_key{"task.channels"},
                      fmt::format("images of {} cannot be halved {} times", shape_text(row), poolings),
                      "list fewer channels; if the colours come last, save images.transpose(0, 3, 1, 2)"};
  return row;
}

/// Whether every input, weight and activation is certain to be finite, by a bound on each layer's magnitudes.
bool stays_finite(const at::Tensor& images, const std::vector<affine>& layers) {
  const at::NoGradGuard no_grad;
  auto bound = images.abs().max().item<double>();
  return std::ranges::all_of(layers, [&](const affine& layer) {
    bound = (bound * layer.weight.abs().sum({1, 2, 3}).max().item<double>()) + layer.bias.abs().max().item<double>();
    return bound < 1e37;
  });
}

/// In oneDNN's own layout, its kernels do the pooling too, and nothing is reordered from one layer to the next.
/// They turn NaN into numbers, though, which would hide a bad step.
bool suits_blocked_layout(const at::Tensor& images, const std::vector<affine>& layers) {
  static const bool has_kernels = at::hasMKLDNN() && at::get_cpu_capability().starts_with("AVX");
  return has_kernels && images.is_cpu() && at::globalContext().userEnabledMkldnn() &&
         !at::autocast::is_autocast_enabled(at::kCPU) && stays_finite(images, layers);
}

class feed_forward final : public built_in_task, public numeric_task {
public:
  feed_forward(const task_config& config, const task_schema& schema)
      : built_in_task{config.dropout}, classifies_{config.kind == "classifier"}, row_{shared_input_shape(schema)} {
    shape features = row_;
    if (config.model == "convnet") {
      features = row_ = image_shape(row_, config.channels.size());
      for (const std::int64_t channels : config.channels) {
        convolutions_.push_back(add_affine(fmt::format("conv{}", convolutions_.size()), {channels, features[0], 3, 3}));
        features = {channels, features[1] / 2, features[2] / 2};
      }
    }
    row_.insert(row_.begin(), -1);
    std::int64_t width = c10::multiply_integers(features);
    for (const std::int64_t next : config.hidden)
      hidden_.push_back(add_affine(fmt::format("fc{}", hidden_.size()), {next, std::exchange(width, next)}));
    for (const auto& [name, head] : schema) {
      const std::string layer = name.empty() ? fmt::format("fc{}", hidden_.size()) : "heads." + name;
      heads_[name] = {add_affine(layer, {head.outputs, width}), head.target.mean, head.target.scale};
    }
  }

  weighted_mean loss(const batch& examples) override { return loss_of(forward(examples), examples); }

  batch_metrics metrics(const batch& examples) override {
    const at::Tensor outputs = forward(examples);
    const auto rows = static_cast<double>(examples.rows);
    batch_metrics found{{"loss", loss_of(outputs, examples)}};
    if (classifies_) {
      found["accuracy"] = {outputs.argmax(1).eq(examples.targets).to(at::kDouble).mean(), rows};
    } else {
      const at::Tensor errors =
          (outputs - examples.targets.reshape_as(outputs)).to(at::kDouble) * heads_.at(examples.head).scale;
      found["mse"] = {errors.square().mean(), rows};
      found["mae"] = {errors.abs().mean(), rows};
    }
    return found;
  }

  at::Tensor predicted_values(const batch& examples) override {
    const output_head& head = heads_.at(examples.head);
    const at::Tensor outputs = forward(examples);
    return classifies_ ? outputs.argmax(1, true) : (outputs.to(at::kDouble) * head.scale) + head.mean;
  }

private:
  struct output_head {
    affine layer;
    double mean = 0;
    double scale = 1;
  };

  at::Tensor convolved(at::Tensor x) const {
    if (convolutions_.empty()) return x;
    if (suits_blocked_layout(x, convolutions_)) x = x.to_mkldnn();
    // ReLU and max pooling commute, and after the pooling there is a quarter as much to do.
    for (const affine& layer : convolutions_)
      x = at::max_pool2d(at::conv2d(x, layer.weight, layer.bias, 1, 1), {2, 2}, {2, 2}).relu();
    return x.to_dense();
  }

  at::Tensor forward(const batch& examples) const {
    at::Tensor x = convolved(examples.inputs.to(at::kFloat).reshape(row_)).reshape({examples.rows, -1});
    for (const affine& layer : hidden_) x = dropped(at::linear(x, layer.weight, layer.bias).relu_());
    const affine& output = heads_.at(examples.head).layer;
    return at::linear(x, output.weight, output.bias);
  }

  weighted_mean loss_of(const at::Tensor& outputs, const batch& examples) const {
    return {classifies_ ? at::cross_entropy_loss(outputs, examples.targets)
                        : at::mse_loss(outputs, examples.targets.to(at::kFloat).reshape_as(outputs)),
            static_cast<double>(examples.rows)};
  }

  bool classifies_;
  shape row_;
  std::vector<affine> convolutions_;
  std::vector<affine> hidden_;
  std::map<std::string, output_head> heads_;
};

}  // namespace

std::unique_ptr<task> make_feed_forward(const task_config& config, const task_schema& schema) {
  return std::make_unique<feed_forward>(config, schema);
}

}  // namespace troupe
